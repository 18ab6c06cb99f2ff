// How many threads to use, and a team of them that works through numbered pieces.
#pragma once

#include "plan/backend.h"

namespace fastnn::cpu {

bool has_openmp();
int thread_limit();
void set_thread_limit(int count);
void set_cpu_quota(int cpus);

// The threads worth starting for work that takes one core about `cycles`.
int threads_for(double cycles);

struct TeamState;

// One thread's view of its team. Every thread makes the same sequence of calls to `each`.
class Team {
 public:
  const int thread, size;

  // Calls `work(piece)` once for each piece, on some thread, and returns when all are finished.
  //
  // A thread starts with its own run of pieces, so that data stays in its cache from one step to
  // the next, and then takes any that are left. Nobody waits for a thread that holds no piece, so
  // a team that loses a core to another process carries on.
  template <class Work>
  void each(Index pieces, const Work& work) {
    run_phase(
        pieces, [](const void* w, Index piece) { (*static_cast<const Work*>(w))(piece); }, &work);
  }

  // Calls `work()` on the thread that started the team, in that thread's own float mode, and
  // returns when it is finished.
  template <class Work>
  void on_caller(const Work& work) {
    run_on_caller([](const void* w, Index) { (*static_cast<const Work*>(w))(); }, &work);
  }

  // Ends the team's work: no later piece starts.
  void stop(Status reason);
  bool has_stopped() const;

  // False once the team has stopped. Call it often: it also lets the caller interrupt.
  bool keep_going();

  Index rows_done = 0;  // what keep_going reports to the caller

  Team(TeamState& state, int thread, int size);

 private:
  using Piece = void (*)(const void* work, Index piece);
  void run_phase(Index pieces, Piece call, const void* work);
  void run_on_caller(Piece call, const void* work);
  bool has_finished(Index end) const;
  Index run_share(int owner, Index pieces, Piece call, const void* work);

  TeamState& state_;
  Index first_piece_ = 0;  // pieces are numbered through all phases
  Index finished_ = 0;
  bool took_over_ = false;
};

struct TeamOptions {
  int threads;
  bool flush_subnormals;
  const Context* interruptible;  // or null, for work that must not be left half done
};

Status run_team(const TeamOptions& options, void (*call)(const void* body, Team&),
                const void* body);

// Runs `body(team)` on up to `options.threads` threads. `body` must not throw.
template <class Body>
Status run_team(const TeamOptions& options, const Body& body) {
  return run_team(
      options, [](const void* b, Team& team) { (*static_cast<const Body*>(b))(team); }, &body);
}

}  // namespace fastnn::cpu
