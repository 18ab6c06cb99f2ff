// Measures what this CPU can do on the given number of threads, and prints it as JSON.
// Usage: limits [THREADS [L1 L2 L3]], with the bytes of each cache that those threads have in all.
// Rates are totals over the threads, from the best of several short trials.

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Floats = float __attribute__((vector_size(kVectorBytes)));
using Bits = unsigned __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));

// Independent chains: more than latency times pipes, and few enough for the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

int threads;
std::atomic<long> arrivals;

void barrier() {
  const long all = (arrivals.fetch_add(1) / threads + 1) * threads;
  while (arrivals.load() < all) {
  }
}

// Makes the compiler produce `value` and then forget what it holds.
template <class T>
void opaque(T& value) {
  asm volatile("" : "+m"(value) : : "memory");
}

// Keeps the calling thread on the index-th of the cores that it may use.
void pin(int index) {
  cpu_set_t allowed, one;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&one);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed) && index-- == 0) CPU_SET(core, &one);
  }
  sched_setaffinity(0, sizeof one, &one);
}

// The shortest time in which every thread has run `work` on its own `bytes` of memory.
template <class Work>
double seconds(int trials, long bytes, Work work) {
  double best = INFINITY;
  std::vector<std::jthread> team;
  for (int index = 0; index < threads; ++index) {
    team.emplace_back([&, index] {
      pin(index);
      std::vector<Floats> memory(bytes / kVectorBytes, Floats{} + 1);
      for (int trial = 0; trial < trials; ++trial) {
        barrier();
        const auto start = std::chrono::steady_clock::now();
        work(memory.data(), long(memory.size()));
        barrier();
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        if (index == 0) best = std::min(best, time.count());
      }
    });
  }
  team.clear();
  return best;
}

// Billions of elements a second through `step`.
template <class V, class Step>
double arithmetic(long repeats, Step step) {
  const double time = seconds(40, 0, [&](Floats*, long) {
    V values[kChains], constant = V{} + 0.5f;
    std::fill_n(values, kChains, constant);
    opaque(values);
    opaque(constant);
    for (long repeat = 0; repeat < repeats; ++repeat) {
#pragma GCC unroll kChains
      for (V& value : values) value = step(value, constant);
    }
    opaque(values);
  });
  return 1e-9 * threads * repeats * kChains * (sizeof(V) / sizeof(V{}[0])) / time;
}

Floats divide_by_root(Floats x, Floats constant) {
  Floats root;
  for (unsigned lane = 0; lane < sizeof x / sizeof x[0]; ++lane) root[lane] = std::sqrt(x[lane]);
  return constant / root;
}

// Reads a few long streams at once, which is what hardware prefetchers serve best.
void read_all(Floats* data, long count) {
  constexpr int kStreams = 4;
  // The streams overlap a little, so that they do not fall in the same cache sets.
  const long length = count / kStreams, spacing = length - 3;
  Bits seen[kStreams] = {};
  for (long i = 0; i < length; ++i) {
    for (int k = 0; k < kStreams; ++k) seen[k] ^= Bits(data[k * spacing + i]);
  }
  opaque(seen);
}

void copy_half(Floats* data, long count) {
  for (long i = 0; i < count / 2; ++i) data[count / 2 + i] = -data[i];
  opaque(data);
}

// Gigabytes a second, read plus written, where each thread passes over `bytes` of its own.
double bandwidth(long bytes, void pass(Floats*, long)) {
  const long passes = std::max(1L, (64L << 20) / bytes);
  const double time = seconds(8, bytes, [&](Floats* data, long count) {
    for (long i = 0; i < passes; ++i) pass(data, count);
  });
  return 1e-9 * threads * passes * bytes / time;
}

double barrier_nanoseconds() {
  constexpr int kCount = 2000;
  return 1e9 / kCount * seconds(20, 0, [](Floats*, long) {
           for (int i = 0; i < kCount; ++i) barrier();
         });
}

}  // namespace

int main(int argc, char** argv) {
  threads = argc > 1 ? std::max(1, std::atoi(argv[1])) : 1;
  // A quarter of a thread's part of a cache, in whole pages.
  const auto share_of_cache = [&](int argument, long otherwise) {
    const long bytes = argument < argc ? std::atol(argv[argument]) : 0;
    return bytes ? std::max(1L, bytes / threads / 4 / 4096) * 4096 : otherwise;
  };
  const auto fma = [](auto x, auto constant) { return x * constant + constant; };
  const long beyond_caches = std::max(64L << 20, (512L << 20) / threads);
  const std::pair<const char*, double> limits[] = {
      {"vector_bits", 8 * kVectorBytes},
      {"fma_float32_gflop_per_s", 2 * arithmetic<Floats>(200'000, fma)},
      {"fma_float64_gflop_per_s", 2 * arithmetic<Doubles>(200'000, fma)},
      {"sqrt_and_divide_giga_per_s", arithmetic<Floats>(5'000, divide_by_root)},
      {"read_l1_gb_per_s", bandwidth(share_of_cache(2, 16 << 10), read_all)},
      {"read_l2_gb_per_s", bandwidth(share_of_cache(3, 256 << 10), read_all)},
      {"read_l3_gb_per_s", bandwidth(share_of_cache(4, 4 << 20), read_all)},
      {"read_memory_gb_per_s", bandwidth(beyond_caches, read_all)},
      {"copy_memory_gb_per_s", bandwidth(beyond_caches, copy_half)},
      {"barrier_ns", barrier_nanoseconds()},
  };
  const char* separator = "{";
  for (const auto& [name, value] : limits) {
    std::printf("%s\"%s\": %.1f", separator, name, value);
    separator = ", ";
  }
  std::puts("}");
}
