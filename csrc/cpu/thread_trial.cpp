#include "cpu/thread_trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace fastnn::cpu {
namespace {

// Steps this long always repay their threads.
constexpr double kSureCyclesPerThread = 1e6;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

ThreadTrial::ThreadTrial(int most_threads, Index steps, double cycles_per_step)
    : threads(most_threads),
      first(0),
      end(0),
      steps_(steps),
      length_(std::clamp<Index>(steps / 48, 4, kMostSamples)),
      best_threads_(most_threads),
      best_seconds_(INFINITY),
      samples_(0) {
  if (most_threads == 1 || steps < 48 || cycles_per_step > kSureCyclesPerThread * most_threads) {
    length_ = 0;
  }
}

bool ThreadTrial::next_stretch() {
  if (length_ && samples_) {
    // The first steps of a stretch fill the caches, and any step may be disturbed.
    std::nth_element(seconds_, seconds_ + samples_ / 3, seconds_ + samples_);
    const double seconds = seconds_[samples_ / 3];
    // A tie may only mean that a worker was slow to wake, so fewer threads must win clearly.
    const bool is_best = seconds < 0.93 * best_seconds_;
    if (is_best) {
      best_seconds_ = seconds;
      best_threads_ = threads;
    }
    if (is_best && threads > 1) {
      threads /= 2;
    } else {
      threads = best_threads_;
      length_ = 0;
    }
  }
  first = end;
  end = length_ ? std::min(steps_, first + length_) : steps_;
  samples_ = 0;
  last_time_ = now();
  return first < steps_;
}

void ThreadTrial::step_done() {
  if (!length_) return;
  const double time = now();
  seconds_[samples_++] = time - last_time_;
  last_time_ = time;
}

}  // namespace fastnn::cpu
