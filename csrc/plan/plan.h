// Plain data that describes a network and the work asked of it. A back end schedules this in its
// own way and knows nothing of layers.
#pragma once

#include "math/activation.h"
#include "math/loss.h"
#include "math/normalization.h"
#include "math/permutation.h"
#include "math/update.h"
#include "plan/tensor.h"

namespace fastnn {

// Only dense and map stages have an activation other than linear, and it is never a curve.
enum class StageKind {
  dense,        // y = activation(x @ kernel + bias)
  map,          // y = activation(x * scale + offset)
  softmax,      // y = softmax(x)
  curve,        // y = curve(x)
  dropout,      // y = x / (1 - rate) where math::DropoutRow keeps an entry, and else x * 0
  normalize,    // y = math::normalized(x); `table` has a row each for center, scale and chosen
  standardize,  // y = (x - the mean of x) * math::inverse_deviation(x)
  affine,       // y = x * kernel + bias, each of which is one row
  // Replaces each id by its row of the kernel, and passes the other inputs on. The int64 `table`
  // has a column for each input: where its outputs start, and whether it is an id. The gradient at
  // an id is zero.
  embedding,
};

constexpr int kAbsent = -1;

// A stage's *delta* is the loss's gradient at the input of its activation. Whatever produces a
// delta (the loss, or the next stage's backward pass) applies that activation's slope.
//
// A normalize stage whose output is not finite, and an embedding whose id is not a whole number
// below the kernel's rows, give Status::bad_features.
struct Stage {
  StageKind kind;
  Activation activation;
  Index inputs, outputs;                 // of one example; both at least 1
  int kernel = kAbsent, bias = kAbsent;  // positions in Plan::parameters
  double scale = 1, offset = 0;
  // A dense, softmax, standardize or affine stage treats an example as this many rows.
  Index positions = 1;
  bool frozen = false;  // its parameters get no gradient, and they and their slots never change
  Penalty penalty{};    // on the kernel; it counts in the loss even where that is frozen
  Activation curve = Activation::linear;
  double rate = 0;
  int stream = 0;  // of a dropout stage's random numbers
  double epsilon = 0;
  Transform transform = Transform::none;
  Tensor table{};  // contiguous

  FASTNN_INLINE bool learns() const { return kernel != kAbsent && !frozen; }
};

struct Plan {
  DType dtype;  // of all arithmetic, parameters and results: float32 or float64
  Precision precision;
  // The gather turns a feature into `T(feature) * scale + offset`, and checks that this is finite.
  double scale, offset;
  const Stage* stages;
  int stage_count;  // at least 1
  // Contiguous, and in the order of their stages. A dense kernel is inputs x outputs for one
  // position, an embedding's has a row for each id, and the others are one row.
  const Tensor* parameters;
  int parameter_count;
  // Seeds dropout. Step s of a training call uses noise + s. Plans to predict or evaluate have
  // none.
  std::uint64_t noise;
};

// Marks features as compressed sparse rows, which only the CPU takes. Their data is then the
// contiguous values of the entries, and their strides mean nothing.
struct Compression {
  const Index* row_starts;      // one for each row and one for the end, or null for dense features
  const std::int32_t* columns;  // of each entry; all in range, in any order, and may repeat
  Index longest_row;
};

// The rows to visit. Position p, from 0 to count, reads row `row_at(examples, p)`.
struct Examples {
  Tensor features;  // uint8, float32 or float64, with any strides
  // Contiguous. Either one row of int64 labels, all in range (for cross-entropy only), or a row
  // of the plan's dtype for each row of features. Absent when predicting. Loss::own takes either,
  // and needs them only for metrics; with labels, it measures no errors.
  Tensor targets;
  const Index* subset;  // `count` row numbers, or null for the first `count` rows
  Index count;          // at least 1
  math::Permutation order;
  Compression compression;
  // Optional: one contiguous row of the plan's dtype. Each multiplies its row's loss and gradient,
  // but no metric. A batch's mean still divides by its rows.
  Tensor weights;
};

FASTNN_INLINE Index row_at(const Examples& examples, Index position) {
  const Index shuffled = math::permute(examples.order, position);
  return examples.subset ? examples.subset[shuffled] : shuffled;
}

// What to measure on the last stage's output, which for some losses is the logits.
struct Objective {
  Loss loss;
  double delta;  // Huber's
  bool accuracy;
  bool errors;  // of the predictions: what the logits stand for, less the (one-hot) targets
};

// The caller's contiguous arrays for Loss::own, each for a whole batch. A step fills the start of
// the first two, calls Context::own_loss, and reads the start of `gradient`.
struct OwnLoss {
  Tensor rows;  // int64: the number of each row of the batch in Examples::features
  Tensor predictions;
  Tensor gradient;  // of the batch's mean loss
};

struct Training {
  Index batch_size;  // from 1 to the count; the last batch may be smaller
  Optimizer optimizer;
  // slots[s] runs parallel to Plan::parameters, for each s below slot_count(optimizer.rule).
  const Tensor* slots[kMaxSlots];
  // At least batch_size: the size that was asked for. A back end whose order of sums depends on the
  // batch size goes by this, so that a short last batch gives the same bits in a call of its own.
  Index full_batch_size;
  // Unless it is 0, each step measures the norm of all its gradients, with those of the penalties,
  // and scales them to be within this. It may be infinity. A norm that is not finite is divergence.
  double clip_norm;
  OwnLoss own_loss;
};

// Where several apply, the first listed after `ok` is reported.
enum class Status { ok, interrupted, bad_features, diverged };

// Sums over the rows.
struct Scores {
  double loss;                           // without the penalties
  double correct;                        // as math::same_side describes
  double squared_error, absolute_error;  // each row's mean
  double gradient_norm;                  // of each row's step, before clipping
  double penalty;                        // of the weights that each row met

  FASTNN_INLINE void operator+=(const Scores& other) {
    loss += other.loss;
    correct += other.correct;
    squared_error += other.squared_error;
    absolute_error += other.absolute_error;
    gradient_norm += other.gradient_norm;
    penalty += other.penalty;
  }
};

struct Outcome {
  Status status;
  Scores scores;  // zero where they were not asked for
};

}  // namespace fastnn
