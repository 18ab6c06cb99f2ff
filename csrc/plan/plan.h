// Plain data that describes a network and the work asked of it. A back end schedules this in its
// own way and knows nothing of layers.
#pragma once

#include "math/activation.h"
#include "math/loss.h"
#include "math/permutation.h"
#include "math/update.h"
#include "plan/tensor.h"

namespace fastnn {

enum class StageKind {
  dense,    // y = activation(x @ kernel + bias)
  map,      // y = activation(x * scale + offset)
  softmax,  // y = softmax(x); its activation is linear
};

constexpr int kAbsent = -1;

// A stage's *delta* is the loss's gradient at the input of its activation. Whatever produces a
// delta (the loss, or the next stage's backward pass) applies that activation's slope.
struct Stage {
  StageKind kind;
  Activation activation;
  Index inputs, outputs;  // both at least 1
  int kernel, bias;       // positions in Plan::parameters, or kAbsent
  double scale, offset;
};

struct Plan {
  DType dtype;  // of all arithmetic, parameters and results: float32 or float64
  Precision precision;
  // The gather turns a feature into `T(feature) * scale + offset`, and checks that this is finite.
  double scale, offset;
  const Stage* stages;
  int stage_count;  // at least 1
  // Contiguous: a kernel is inputs x outputs, a bias is one row.
  const Tensor* parameters;
  int parameter_count;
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
  // of the plan's dtype for each row of features. Absent when predicting.
  Tensor targets;
  const Index* subset;  // `count` row numbers, or null for the first `count` rows
  Index count;          // at least 1
  math::Permutation order;
  Compression compression;
};

FASTNN_INLINE Index row_at(const Examples& examples, Index position) {
  const Index shuffled = math::permute(examples.order, position);
  return examples.subset ? examples.subset[shuffled] : shuffled;
}

// What to measure on the last stage's output, which for cross-entropy is the logits.
struct Objective {
  Loss loss;
  bool accuracy;
};

struct Training {
  Index batch_size;  // from 1 to the count; the last batch may be smaller
  Optimizer optimizer;
  // slots[s] runs parallel to Plan::parameters, for each s below slot_count(optimizer.rule).
  const Tensor* slots[kMaxSlots];
  // At least batch_size: the size that was asked for. A back end whose order of sums depends on the
  // batch size goes by this, so that a short last batch gives the same bits in a call of its own.
  Index full_batch_size;
};

// Where several apply, the first listed after `ok` is reported.
enum class Status { ok, interrupted, bad_features, diverged };

struct Outcome {
  Status status;
  double loss;    // the sum of the rows' losses
  Index correct;  // the rows that accuracy counts as right, if it was asked for
};

}  // namespace fastnn
