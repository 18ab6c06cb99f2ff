// Finds the fastest number of threads for a run of equal steps, by timing the first few.
//
// What it costs to pass weights between cores varies fivefold among processors, and with where a
// virtual machine's cores happen to be, so no estimate can replace this. The number of threads
// changes no result.
#pragma once

#include "math/scalar.h"

namespace fastnn::cpu {

class ThreadTrial {
 public:
  ThreadTrial(int most_threads, Index steps, double cycles_per_step);

  // Starts the next stretch of steps, and returns false when none is left.
  bool next_stretch();

  // One thread calls this after each step of the stretch.
  void step_done();

  int threads;
  Index first, end;  // the stretch's steps

 private:
  const Index steps_;
  Index length_;  // of a timed stretch, or 0 once the choice is made
  int best_threads_;
  double best_seconds_, last_time_;
  int samples_;
  static constexpr int kMostSamples = 12;
  double seconds_[kMostSamples];
};

}  // namespace fastnn::cpu
