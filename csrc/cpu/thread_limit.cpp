// The process's thread limit.
#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>

#include "cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace fastnn::cpu {
namespace {

std::atomic<int> chosen_limit{0};
std::atomic<int> cpu_quota{INT_MAX};

// Waking a team and sharing out data costs a few microseconds, which each thread must earn.
constexpr double kCyclesPerThread = 20000;

}  // namespace

void set_thread_limit(int count) { chosen_limit = count; }
void set_cpu_quota(int cpus) { cpu_quota = cpus; }

#ifdef _OPENMP

namespace {
const int kInitialOpenMpLimit = omp_get_max_threads();
const bool kLimitIsFromEnvironment = std::getenv("OMP_NUM_THREADS") != nullptr;
}  // namespace

bool has_openmp() { return true; }

int thread_limit() {
  const int openmp = omp_get_max_threads();  // threadpoolctl lowers this
  if (const int chosen = chosen_limit) {
    return openmp < kInitialOpenMpLimit ? std::min(chosen, openmp) : chosen;
  }
  if (kLimitIsFromEnvironment) return openmp;
  return std::min({openmp, omp_get_num_procs(), cpu_quota.load()});
}

#else

bool has_openmp() { return false; }
int thread_limit() { return 1; }

#endif

int threads_for(double cycles) {
  const double worthwhile = cycles / kCyclesPerThread;
  return worthwhile < 2 ? 1 : int(std::min<double>(worthwhile, thread_limit()));
}

}  // namespace fastnn::cpu
