// Fetches a batch from the user's arrays: the shuffle, the conversion, the rescaling and the check
// for values that are not finite, in one pass.
#pragma once

#include "cpu/kernels/lookahead.h"
#include "cpu/kernels/score.h"
#include "cpu/kernels/sparse.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

struct RowNumbers {
  Index first = 0, count = 0;
  Index rows[kGatherRows];

  // Makes these the rows at `count` positions from `first`, unless they already start with them.
  void find(const Examples& examples, Index first, Index count);
};

// The same dense examples with only `count` columns of their features, from `first`.
Examples with_columns(const Examples& examples, Index first, Index count);

// Both return whether all the features are finite.
bool gather_features(const Plan& plan, const Examples& examples, const RowNumbers& numbers,
                     const Matrix& out);
// For compressed features. `out` has room for entry_room() entries.
bool gather_entries(const Plan& plan, const Examples& examples, const RowNumbers& numbers,
                    const SparseMatrix& out);

// The entries to make room for: for the rows at `count` positions from `first`, or for any `count`.
Index entry_room(const Examples& examples, Index first, Index count);
Index entry_room(const Examples& examples, Index count);

// Lists the lines of these rows in `lines`.
Lookahead look_ahead(const Examples& examples, const RowNumbers& numbers, LineList& lines);

// Memory for one block's targets.
struct TargetBuffers {
  Index labels[kGatherRows];
  Real weights[kGatherRows];
  Matrix values;
};

Targets gather_targets(const Examples& examples, const RowNumbers& numbers, TargetBuffers& out);

}  // namespace fastnn::cpu::FASTNN_BUILD
