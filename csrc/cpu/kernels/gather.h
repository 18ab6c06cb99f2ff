// Fetches a batch from the user's arrays: the shuffle, the conversion, the rescaling and the check
// for values that are not finite, in one pass.
#pragma once

#include "cpu/kernels/rows.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The most rows that one call gathers.
constexpr Index kGatherRows = 264;

struct RowNumbers {
  Index count;
  Index rows[kGatherRows];

  // The rows at `count` positions from `first`.
  RowNumbers(const Examples& examples, Index first, Index count);
};

// Returns whether all the features are finite.
bool gather_features(const Plan& plan, const Tensor& features, const RowNumbers& numbers,
                     const Matrix& out);

// Fills `labels` or `values`, whichever the targets are.
Targets gather_targets(const Tensor& targets, const RowNumbers& numbers, Index* labels,
                       const Matrix& values);

}  // namespace fastnn::cpu::FASTNN_BUILD
