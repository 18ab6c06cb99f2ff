#include "cpu/kernels/updating.h"

#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// With no more terms than this, the processor overlaps a small tile with the last one's update.
constexpr Index kShallow = 12;
// With more than this, the update is too small a part to repay a lower tile.
constexpr Index kDeepestStaggered = 128;

FASTNN_INLINE Tile strip_of(const Job& job, Index j) {
  return {job.depth, job.a.data, job.a.row, job.a.col, job.b.data + j, job.b.row};
}

template <int kVectors, class Formula>
FASTNN_INLINE void update_row(const Update<Formula>& update, Index at, const Vec (&row)[kVectors]) {
  unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { update(at + v * kLanes, row[v], Whole{}); });
}

// Updates whole tiles from their registers, in the strip from `j`. Returns the row after them.
template <int kRows, int kVectors, class Formula>
FASTNN_INLINE Index update_tiles(const Job& job, const Update<Formula>& update, Index i, Index j) {
  const Tile strip = strip_of(job, j);
  const Matrix out = job.epilogue.out;
  Index at = out.at(i, j) - out.data;
  for (const Index end = job.rows; i + kRows <= end; i += kRows) {
    TileSums<kRows, kVectors> tile(strip, i);
    Index left = strip.depth;
    do tile.add_term();
    while (--left);
    unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
      update_row(update, at, tile.sums[r]);
      at = kRows > 1 ? opaque(at + out.row) : at + out.row;
    });
  }
  return i;
}

// Does the rows from `first`, one at a time, for the columns from `j` up to `end`.
template <class Formula>
__attribute__((noinline)) void row_kernel(const Job& job, Index first, Index j, Index end) {
  const Update<Formula> update(job.epilogue, 0, 0);
  for (; j < end; j += kStrip) {
    with_vectors(least(kStrip, job.cols - j), [&](auto vectors) FASTNN_LAMBDA {
      update_tiles<1, decltype(vectors)::value>(job, update, first, j);
    });
  }
}

template <int kVectors, class Formula>
__attribute__((noinline)) Index small_tile_kernel(const Job& job, Index j) {
  return update_tiles<kNarrowTileRows / kVectors, kVectors>(
      job, Update<Formula>(job.epilogue, 0, 0), 0, j);
}

// Like that, but each tile's rows are updated among the terms of the next.
template <int kVectors, int kSharers, class Formula>
__attribute__((noinline)) Index staggered_kernel(const Job& job, Index j, Lookahead& lookahead) {
  constexpr int kRows = kRegisters / 2 / kVectors;
  const Update<Formula> update(job.epilogue, 0, j);
  const Tile strip = strip_of(job, j);
  const Index stride = job.epilogue.out.row, share = ceil_div(strip.depth, kRows);
  const Index end = job.rows / kRows * kRows;
  Lookahead ahead = lookahead;
  Vec waiting[kRows][kVectors];
  for (Index i = 0; i <= end; i += kRows) {
    TileSums<kRows, kVectors, kSharers> tile(strip, i < end ? i : 0);
    Index left = i < end ? strip.depth : 0;
#pragma GCC unroll 1
    for (int r = 0; r < kRows; ++r) {
      for (const Index stop = greatest(0, left - share); left > stop; --left) {
        ahead.advance();
        tile.add_term();
      }
      if (i) update_row(update, (i - kRows + r) * stride, waiting[r]);
    }
    tile.spread();
    unrolled<kRows * kVectors>([&](auto s) FASTNN_LAMBDA {
      waiting[s / kVectors][s % kVectors] = tile.sums[s / kVectors][s % kVectors];
    });
  }
  lookahead.next = ahead.next;
  return end;
}

template <class Formula>
FASTNN_INLINE bool try_formula(const Job& job, Lookahead& lookahead) {
  if (job.rows == 1 || job.depth <= (job.rows < kNarrowTileRows ? kShallow : 2)) {
    row_kernel<Formula>(job, 0, 0, job.cols);
    return true;
  }
  const bool is_deep = job.depth > kShallow;
  if (is_deep &&
      (!math::kTakesRoots<Formula> || job.rows < kNarrowTileRows || job.depth > kDeepestStaggered))
    return false;
  for (Index j = 0; j < job.cols; j += kStrip) {
    Index done = 0;
    with_sharers(least(kStrip, job.cols - j), [&](auto vectors, auto sharers) FASTNN_LAMBDA {
      constexpr int kVectors = decltype(vectors)::value, kSharers = decltype(sharers)::value;
      if constexpr (math::kTakesRoots<Formula> && kVectors > 1) {
        if (is_deep)
          return void(done = staggered_kernel<kVectors, kSharers, Formula>(job, j, lookahead));
      }
      done = small_tile_kernel<kVectors, Formula>(job, j);
    });
    if (done < job.rows) row_kernel<Formula>(job, done, j, j + 1);
  }
  return true;
}

}  // namespace

bool try_updating(const Job& job, Lookahead& lookahead) {
  if (job.epilogue.kind != Finish::update || job.depth > kSumBlock || !job.epilogue.out.padded ||
      !job.b.padded || job.b.col != 1 || job.b.jump) {
    return false;
  }
  bool is_done = false;
  with_rule(job.epilogue.rule, [&]<class Formula>(Formula) FASTNN_LAMBDA {
    is_done = try_formula<Formula>(job, lookahead);
  });
  return is_done;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
