// Copies examples into contiguous rows: shuffled, converted, rescaled and checked on the way.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

struct Gather {
  // The first position is `first`, plus the number at `progress` (in device memory) if that is set.
  Index first;
  const Index* progress;
  Tensor features;     // contiguous, of the plan's dtype, and not empty
  void* targets;       // for as many rows, if the examples have any
  void* weights;       // likewise
  Index* row_numbers;  // optional: where each row comes from
  // In device memory. Entry r / rows_per_flag becomes 1 if row r has a feature that is not finite.
  int* bad_features;
  Index rows_per_flag;
};

void gather(const Stream& stream, const Plan& plan, const Examples& examples, const Gather& into);

// `rows` rows of gathered targets, from row `first` of those at `data`.
Tensor gathered_targets(const Examples& examples, void* data, Index first, Index rows);

// The size of one row's targets or weight, or 0 if there are none.
Index weight_bytes(const Examples& examples);
Index target_bytes(const Examples& examples);

}  // namespace fastnn::cuda
