// Fetches a batch from the user's arrays: the shuffle, the conversion, the rescaling and the check
// for values that are not finite, in one pass.
#pragma once

#include "cpu/kernels/lookahead.h"
#include "cpu/kernels/score.h"
#include "cpu/kernels/sparse.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

class RowNumbers {
 public:
  Index first, count;
  const Index* rows;  // which lie inside this object

  // Makes these the rows at `wanted` positions from `position`.
  FASTNN_INLINE void find(const Examples& examples, Index position, Index wanted) {
    if (position < start_ || position + wanted > end_) work_out(examples, position, wanted);
    first = position;
    count = wanted;
    rows = known_ + (position - start_);
  }

  // Call this first on one that lies in an arena.
  FASTNN_INLINE void forget() { start_ = end_ = 0; }

 private:
  static constexpr Index kRoom = round_up(kGatherRows, 16);

  void work_out(const Examples& examples, Index position, Index wanted);

  Index start_ = 0, end_ = 0;  // the positions that are known
  Index known_[kRoom];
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

// Memory for one block's labels and weights. Rows of values are read where they are.
struct TargetBuffers {
  Index labels[kGatherRows];
  Real weights[kGatherRows];
};

Targets gather_targets(const Examples& examples, const RowNumbers& numbers, TargetBuffers& out);

}  // namespace fastnn::cpu::FASTNN_BUILD
