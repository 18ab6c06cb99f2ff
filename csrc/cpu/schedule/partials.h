// Each piece's gradient of the head's parameters, and the update that sums them.
//
// Where each piece has a thread, the new weights go back to it in the memory that its gradient came
// in, and its next gradient takes the place of its old weights. Some processors hand a line over to
// the core that reads it, so nobody then writes a line that another core holds, which is slow.
#pragma once

#include "cpu/schedule/layout.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

class Partials {
 public:
  // `has_copies` says that the head's weights are in the kernels' layout.
  Partials(Arena& arena, const Stages& head, const Layout& layout, bool has_copies);

  // One thread's place in a run of steps.
  struct Turn {
    int side = 0;              // the buffers that take the gradients
    bool has_weights = false;  // whether the others hold the weights
  };

  const Weights* weights(Turn turn, Index piece) const;
  Sink sink(Turn turn, Index piece, bool starts_piece) const;
  void apply(Team& team, Turn& turn, Index pieces, const Sink& sink) const;

 private:
  Index rows(int p) const { return head_.weights[p].frozen ? 0 : head_.weights[p].stored_rows(); }
  Index cols(int p) const { return head_.weights[p].stored_cols(); }
  Index place(int side, Index piece) const { return (side * pieces_ + piece) * count_; }

  const Stages& head_;
  const int count_;
  const Index pieces_;
  int first_;  // the head's parameters are the last ones
  bool returns_weights_;
  Index spacing_ = 0;
  Matrix* gradients_ = nullptr;
  Weights* weights_ = nullptr;  // in the same memory
};

}  // namespace fastnn::cpu::FASTNN_BUILD
