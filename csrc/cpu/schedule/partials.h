// Each piece's gradient of the head's parameters, and the update that sums them.
//
// The parameters' rows, end to end, are cut into runs, and one thread updates each run.
//
// Where each piece has a thread, the new weights go back to it in the memory that its gradient came
// in, and its next gradient takes the place of its old weights. Some processors hand a line over to
// the core that reads it, so nobody then writes a line that another core holds, which is slow. Each
// run's weights and optimizer state also move to memory of their own, which no other core's
// prefetcher strays into.
#pragma once

#include "cpu/schedule/layout.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

class Partials {
 public:
  // `has_copies` says that the head's weights are in the kernels' layout.
  Partials(Arena& arena, const Stages& head, const Layout& layout, bool has_copies);

  // One thread's place in a series of steps.
  struct Turn {
    int side = 0;              // the buffers that take the gradients
    bool has_weights = false;  // whether the others hold the weights, and the head's own are stale
  };

  const Weights* weights(Turn turn, Index piece) const;
  Sink sink(Turn turn, Index piece, bool starts_piece) const;
  void apply(Team& team, Turn& turn, Index pieces, const Sink& sink) const;

  // Brings the head's own weights and state up to date, after the last step of the series.
  void settle(Team& team, Turn turn) const;

 private:
  static constexpr int kKept = 2;  // the side that holds each run's weights and state

  Index rows(int p) const { return head_.weights[p].frozen ? 0 : head_.weights[p].stored_rows(); }
  Index cols(int p) const { return head_.weights[p].stored_cols(); }
  Index place(int side, Index piece) const { return (side * pieces_ + piece) * count_; }

  // Calls `use(parameter, first row, rows)` for what lies in one of `runs`.
  template <class Use>
  void each_in_run(Index run, Index runs, const Use& use) const;
  void copy_run(const Weights* to, const Weights* from, Index run) const;

  const Stages& head_;
  const int count_;
  const Index pieces_;
  int first_;  // the head's parameters are the last ones
  bool returns_weights_;
  Index size_ = 0, spacing_ = 0;  // of the buffers
  Matrix* gradients_ = nullptr;
  Weights* weights_ = nullptr;  // in the same memory
};

}  // namespace fastnn::cpu::FASTNN_BUILD
