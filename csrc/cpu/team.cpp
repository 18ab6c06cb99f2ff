#include <atomic>
#include <vector>

#include "cpu/float_mode.h"
#include "cpu/threads.h"
#include "cpu/waiting.h"
#include "cpu/workers.h"

namespace fastnn::cpu {

// Two cache lines, as some processors fetch them in pairs.
struct alignas(128) Counter {
  std::atomic<Index> value{0};
};

// Only this thread writes these while all goes well, so a phase costs one cache miss.
struct Member {
  Counter cursor;    // the first piece of its run that nobody has taken
  Counter finished;  // the pieces it has finished, whoever's they were
};

struct TeamState {
  const Context* caller;
  FloatMode::Bits caller_mode;
  Clock::time_point next_report;
  std::vector<Member> members;

  alignas(128) std::atomic<Status> status{Status::ok};
};

namespace {

constexpr std::chrono::milliseconds kReportInterval(100);

// The pauses to wait for a thread that has not taken its piece: several microseconds.
constexpr int kPatience = 400;

}  // namespace

Team::Team(TeamState& state, int thread, int size) : thread(thread), size(size), state_(state) {}

void Team::stop(Status reason) {
  Status current = state_.status;
  while ((current == Status::ok || reason < current) &&
         !state_.status.compare_exchange_weak(current, reason)) {
  }
}

bool Team::has_stopped() const { return state_.status != Status::ok; }

bool Team::keep_going() {
  if (thread == 0 && state_.caller && Clock::now() >= state_.next_report) {
    const FloatMode mode(state_.caller_mode);
    if (!state_.caller->keep_going(state_.caller->caller, rows_done)) stop(Status::interrupted);
    state_.next_report = Clock::now() + kReportInterval;
  }
  return state_.status == Status::ok;
}

Index Team::run_share(int owner, Index pieces, Piece call, const void* work) {
  const Index begin = first_piece_ + ceil_div(pieces * owner, size);
  const Index end = first_piece_ + ceil_div(pieces * (owner + 1), size);
  std::atomic<Index>& cursor = state_.members[owner].cursor.value;
  Index finished = 0;
  for (Index seen = cursor, piece; (piece = greatest(seen, begin)) < end;) {
    if (!cursor.compare_exchange_weak(seen, piece + 1)) continue;
    if (finished ? keep_going() : state_.status == Status::ok) call(work, piece - first_piece_);
    ++finished;
    seen = piece + 1;
  }
  if (finished) {
    state_.members[thread].finished.value.store(finished_ += finished, std::memory_order_release);
  }
  return finished;
}

// Nobody starts a later phase before this one is complete, so the sum cannot run ahead.
// Reading its own counter could take the line from a thread that is polling it.
bool Team::has_finished(Index end) const {
  Index finished = finished_;
  for (int t = 0; t < size; ++t) {
    if (t != thread) finished += state_.members[t].finished.value;
  }
  return finished >= end;
}

void Team::run_on_caller(Piece call, const void* work) {
  const Index end = ++first_piece_;
  if (thread != 0) return wait_until([&] { return has_finished(end) || has_stopped(); });
  if (!has_stopped()) {
    const FloatMode mode(state_.caller_mode);
    call(work, 0);
  }
  if (size > 1) state_.members[0].finished.value.store(++finished_, std::memory_order_release);
}

void Team::run_phase(Index pieces, Piece call, const void* work) {
  if (size == 1) {
    for (Index piece = 0; piece < pieces; ++piece) {
      if (piece ? keep_going() : state_.status == Status::ok) call(work, piece);
    }
    return;
  }
  const Index end = first_piece_ + pieces;
  const auto complete = [&] { return has_finished(end); };
  run_share(thread, pieces, call, work);
  // Looking at another thread's cursor slows its next claim, so do that only if it seems absent.
  if (!spin(complete, took_over_ || pieces > size ? 1 : kPatience)) {
    took_over_ = false;
    for (int i = 1; i < size; ++i)
      took_over_ |= run_share((thread + i) % size, pieces, call, work) > 0;
    // After a stop, some threads may have left, and the count may never be reached.
    wait_until([&] { return complete() || !keep_going(); });
  }
  first_piece_ = end;
}

Status run_team(const TeamOptions& options, void (*call)(const void*, Team&), const void* body) {
  TeamState state{};
  state.caller_mode = FloatMode::current();
  if (options.interruptible && options.interruptible->keep_going) {
    state.caller = options.interruptible;
    state.next_report = Clock::now() + kReportInterval;
  }
  int size = 1;
  const auto work = [&](int thread) {
    const FloatMode mode(state.caller_mode |
                         (options.flush_subnormals ? FloatMode::kFlushSubnormals : 0));
    Team team(state, thread, size);
    call(body, team);
  };
  {
    Helpers helpers(options.threads);
    size = helpers.threads();
    if (size > 1) state.members = std::vector<Member>(size);
    helpers.start([](const void* w, int thread) { (*static_cast<decltype(&work)>(w))(thread); },
                  &work);
    work(0);
  }
  return state.status;
}

}  // namespace fastnn::cpu
