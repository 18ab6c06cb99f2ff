// A plan's forward and backward passes over one batch, as launches.
#pragma once

#include <initializer_list>
#include <vector>

#include "cuda/matmul/matmul.h"
#include "cuda/ops/loss.h"
#include "cuda/runtime.h"

namespace fastnn::cuda {

// What the backward pass does with the gradients. The default is to have no such pass.
struct Sink {
  const Training* training;  // if set, it applies them to the parameters
  bool stores;               // if so, it stores them, and the one at the gathered features too
  const Tensor* gradients;   // where to
};

// Boundary 0 is the gathered features, and boundary s + 1 is the output of stage s. Each has a
// contiguous *value* and, where the backward pass reaches it, a *delta*.
class Passes {
 public:
  Passes(const Plan& plan, const Card& card, Sink sink = {});

  int last() const { return plan_.stage_count; }
  Index width(int boundary) const;
  Tensor value(int boundary) const { return view(values_[boundary], width(boundary)); }
  Tensor delta(int boundary) const { return view(deltas_[boundary], width(boundary)); }

  // Uses the caller's memory for a matrix.
  void set_value(int boundary, void* data) { values_[boundary].data = data; }
  void set_delta(int boundary, void* data) { deltas_[boundary].data = data; }

  // Takes the memory for batches of these sizes, but for boundary 0 and the matrices that are set.
  void lay_out(Arena& arena, std::initializer_list<Index> batch_sizes);

  // Starts a batch, whose value at boundary 0 the caller provides.
  void begin(Index rows);
  void forward(const Stream& stream);
  // For Sink::stores. Needs the values and the last delta.
  void backward(const Stream& stream);
  // For Sink::training: forward, the loss and backward. It fills in the predictions, gradient and
  // activation of `scoring`. `step` is a StepState. Returns how many scores it writes.
  Index train(const Stream& stream, Scoring scoring, const void* step);

  // Call this when anything else is launched between two calls of train().
  void note_other_launch() { last_output_ = nullptr; }
  // The launches that follow make no use of what earlier ones left behind, so they can be replayed.
  void forget_packed();

 private:
  struct Matrix {
    void* data = nullptr;
    Packed packed;
  };

  Tensor view(const Matrix& matrix, Index cols) const;
  bool has_delta(int boundary) const { return boundary >= first_delta_; }
  Activation activation_at(int boundary) const;

  // The three products of dense stage `s`.
  Matmul forward_product(int s);
  Matmul delta_product(int s);
  Matmul parameter_product(int s, const void* step);

  void run(const Stream& stream, Matmul product);
  void push_forward(const Stream& stream, int s);
  void pull_back(const Stream& stream, int s);
  // The backward pass, where the deltas from boundary `known` on are there already.
  void backward_from(const Stream& stream, int known, const void* step);

  const Plan& plan_;
  Card card_;
  Sink sink_;
  int first_delta_;
  bool fuses_;
  Index rows_ = 0;
  std::vector<Matrix> values_, deltas_;
  std::vector<Packed> kernels_;  // by stage
  void* workspace_ = nullptr;
  const void* last_output_ = nullptr;  // of the latest launch, if that was one of these products
};

// One row's share of a forward pass, for choosing how many rows to take at once.
struct RowCost {
  Index bytes;       // of all values
  Index operations;  // multiply-adds, or the like
};

RowCost row_cost(const Plan& plan);

}  // namespace fastnn::cuda
