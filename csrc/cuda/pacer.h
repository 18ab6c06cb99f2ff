// Keeps the host at most two pieces of work ahead of the card, so that a long call can report how
// far it really is, and can stop soon after it is told to.
#pragma once

#include <chrono>
#include <optional>

#include "cuda/runtime.h"

namespace fastnn::cuda {

class Pacer {
 public:
  explicit Pacer(const Context& context) : context_(context) {}

  // Call this between pieces, with all the rows enqueued so far. Returns whether to go on.
  bool proceed(const Stream& stream, Index rows_enqueued) {
    if (!context_.keep_going) return true;
    Mark& now = marks_[pieces_ % 2];
    const Mark& before = marks_[++pieces_ % 2];
    if (!now.event) now.event.emplace();
    now.event->record(stream);
    now.rows = rows_enqueued;
    if (before.event) before.event->wait();
    if (Clock::now() - reported_ < std::chrono::milliseconds(100)) return true;
    reported_ = Clock::now();
    interrupted_ = !context_.keep_going(context_.caller, before.rows);
    return !interrupted_;
  }

  bool interrupted() const { return interrupted_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Mark {
    std::optional<Event> event;
    Index rows = 0;
  };

  const Context& context_;
  Mark marks_[2];
  Index pieces_ = 0;
  Clock::time_point reported_ = Clock::now();
  bool interrupted_ = false;
};

}  // namespace fastnn::cuda
