// The process's worker threads.
//
// OpenMP starts them, but they then stay inside that one parallel region. Entering and leaving a
// region waits for every thread by spinning, which takes milliseconds when cores are shared.
#pragma once

#include <vector>

namespace fastnn::cpu {

struct Worker;

// Some idle workers, held for one call. Calls from several threads share the thread limit.
class Helpers {
 public:
  using Work = void (*)(const void* argument, int thread);

  // `threads` counts the caller's own.
  explicit Helpers(int threads);
  Helpers(const Helpers&) = delete;

  // Waits for the helpers that began the work. The others never will.
  ~Helpers();

  int threads() const { return int(workers_.size()) + 1; }

  // Offers `work` to each helper, as threads 1 and up.
  void start(Work work, const void* argument);

 private:
  std::vector<Worker*> workers_;
};

}  // namespace fastnn::cpu
