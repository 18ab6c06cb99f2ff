// A plan's forward and backward passes over one batch, as launches.
#pragma once

#include <initializer_list>
#include <vector>

#include "cuda/matmul/matmul.h"
#include "cuda/ops/dropout.h"
#include "cuda/ops/embedding.h"
#include "cuda/ops/loss.h"
#include "cuda/runtime.h"

namespace fastnn::cuda {

// What the backward pass does with the gradients. The default is to have no such pass.
struct Sink {
  const Training* training;  // if set, it applies those that a product can, and stores the rest
  bool stores;               // if so, it stores them all, and the one at the gathered features too
  const Tensor* gradients;   // where it stores them; parallel to the parameters
};

// Whether a stage's product updates its parameters, so that their gradients are never stored.
inline bool updates_in_product(const Stage& stage, const Training& training) {
  return stage.kind == StageKind::dense && !stage.penalty && training.clip_norm == 0;
}

struct Batch {
  Index rows;
  Noise noise;
  int* bad_features;  // in device memory; for the forward pass to set to 1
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
  void begin(const Batch& batch);
  void forward(const Stream& stream);
  // For Sink::training: forward and the loss. It fills in the predictions, gradient and activation
  // of `scoring`. Returns how many scores it writes.
  Index forward_and_score(const Stream& stream, Scoring scoring);
  // Makes the last delta from the gradient at the last value.
  void take_gradient(const Stream& stream, const Tensor& gradient);
  // Needs the values and the last delta. For Sink::training, `step` is a StepState.
  void backward(const Stream& stream, const void* step = nullptr);

  // Call this when anything else is launched between two training steps.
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

  // The same with a row for each of stage `s`'s positions.
  Tensor value_for(int s, int boundary) const;
  Tensor delta_for(int s, int boundary) const;
  // A matrix's packed copy, if the product of stage `s` can write it as `reader` will read it.
  Packed* packed_for(int s, int reader, Matrix& matrix);
  bool updates(const Stage& stage) const;
  Embedding embedding(int s) const;

  // The three products of dense stage `s`.
  Matmul forward_product(int s);
  Matmul delta_product(int s);
  Matmul parameter_product(int s, const void* step);

  void run(const Stream& stream, Matmul product);
  void push_forward(const Stream& stream, int s);
  void pull_back(const Stream& stream, int s);
  void finish_parameters(const Stream& stream, int s, const void* step);

  const Plan& plan_;
  Card card_;
  Sink sink_;
  int first_delta_;
  bool fuses_;
  Batch batch_{};
  int known_delta_ = 0;  // the backward pass starts from this boundary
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
