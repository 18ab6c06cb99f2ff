// OpenMP starts the threads. All waiting happens here, because OpenMP's own barriers can spin for
// milliseconds, which starves the thread they wait for when cores are shared.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "cpu/float_mode.h"
#include "cpu/threads.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace fastnn::cpu {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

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
  Counter departed;
  alignas(128) std::atomic<Status> status{Status::ok};
};

namespace {

constexpr auto kReportInterval = 100ms;

void pause() {
#ifdef __x86_64__
  _mm_pause();
#else
  asm volatile("isb");
#endif
}

// A pause takes 10 to 40 nanoseconds.
constexpr int kPatience = 400;

template <class Ready>
bool spin(const Ready& ready, int pauses = 24) {
  for (int i = 0; i < pauses; ++i) {
    if (ready()) return true;
    pause();
  }
  return false;
}

template <class Ready>
void wait_until(const Ready& ready) {
  if (spin(ready)) return;
  const auto start = Clock::now();
  while (!spin(ready)) {
    const auto waited = Clock::now() - start;
    if (waited > 1ms) {
      std::this_thread::sleep_for(50us);
    } else if (waited > 10us) {
      std::this_thread::yield();
    }
  }
}

#ifdef _OPENMP

// The threads now working, over all calls. Calls from several Python threads share the limit.
std::atomic<int> busy_threads{0};

// libgomp's pooled threads do not survive a fork, and the child would wait for them for ever.
const int kForkHandlers = pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr,
                                         [] { busy_threads = 0; });

class Reservation {
 public:
  explicit Reservation(int wanted) {
    const int others = busy_threads.fetch_add(wanted);
    if (wanted > 1 && others > 0) {
      const int granted = std::clamp(thread_limit() - others, 1, wanted);
      busy_threads -= wanted - granted;
      wanted = granted;
    }
    threads = wanted;
  }
  ~Reservation() { busy_threads -= threads; }
  int threads;
};

#endif

}  // namespace

Team::Team(TeamState& state, int thread, int size) : thread(thread), size(size), state_(state) {}

void Team::stop(Status reason) {
  Status current = state_.status;
  while ((current == Status::ok || reason < current) &&
         !state_.status.compare_exchange_weak(current, reason)) {
  }
}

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

void Team::run_phase(Index pieces, Piece call, const void* work) {
  if (size == 1) {
    for (Index piece = 0; piece < pieces; ++piece) {
      if (piece ? keep_going() : state_.status == Status::ok) call(work, piece);
    }
    return;
  }
  const Index end = first_piece_ + pieces;
  // Nobody starts a later phase before this one is complete, so the sum cannot run ahead.
  const auto complete = [&] {
    Index finished = 0;
    for (int t = 0; t < size; ++t) finished += state_.members[t].finished.value;
    return finished >= end;
  };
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
  const auto work = [&](int thread, int size) {
    const FloatMode mode(state.caller_mode |
                         (options.flush_subnormals ? FloatMode::kFlushSubnormals : 0));
    Team team(state, thread, size);
    call(body, team);
  };
#ifdef _OPENMP
  const Reservation reservation(options.threads);
  if (reservation.threads > 1) {
    state.members = std::vector<Member>(reservation.threads);
#pragma omp parallel num_threads(reservation.threads)
    {
      const int size = omp_get_num_threads();
      work(omp_get_thread_num(), size);
      ++state.departed.value;
      wait_until([&] { return state.departed.value == size; });
    }
    return state.status;
  }
#endif
  work(0, 1);
  return state.status;
}

}  // namespace fastnn::cpu
