#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

template <int kRows, int kVectors, int kSharers>
FASTNN_INLINE void one_tile(const Tile& t, Index i, Lookahead& ahead) {
  TileSums<kRows, kVectors, kSharers> tile(t, i);
  Index remaining = t.depth;
  do {
    ahead.advance();
    tile.add_term();
  } while (--remaining);
  tile.spread();
  t.to.land(tile.sums, i);
}

template <int kRows, int kVectors, int kSharers>
__attribute__((noinline)) void tile_kernel(const Tile& t, Index first, Index count,
                                           Lookahead& lookahead) {
  Lookahead ahead = lookahead;
  for (Index i = first; count; --count, i += kRows)
    one_tile<kRows, kVectors, kSharers>(*opaque(&t), i, ahead);
  lookahead.next = ahead.next;
}

constexpr int kDotRows = 4, kDotCols = kRegisters / 8;

// Stores the dot products of kRows rows, which are `spacing` apart from row `i` on, and kCols
// columns from `j` on.
template <int kRows, int kCols>
FASTNN_INLINE void dot_block(const Tile& t, Index i, Index spacing, Index j, Lookahead& ahead) {
  constexpr int kCount = kRows * kCols;
  Reals sums[kCount];
  unrolled<kCount>([&](auto s) FASTNN_LAMBDA { sums[s] = Reals{}; });

  const Index a_row = spacing * t.a_row, b_row = t.b_row, jump = t.b_jump;
  const Real *const a = t.a + i * t.a_row, *const b = t.b + j * b_row;
  each_vector(t.depth, [&](Index k, auto lanes) FASTNN_LAMBDA {
    ahead.advance();
    Vec column[kCols];
    const Real* const top = b + k + Index(std::uint64_t(k) / kStrip) * jump;
    unrolled<kCols>([&](auto c)
                        FASTNN_LAMBDA { column[c] = in_register(lanes.load(top + c * b_row)); });
    unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
      const Vec row = in_register(lanes.load(a + r * a_row + k));
      unrolled<kCols>([&](auto c) FASTNN_LAMBDA {
        sums[r * kCols + c] = fma(row, column[c], sums[r * kCols + c]).v;
      });
    });
  });

  Real totals[round_up(kCount, kLanes)];
  unrolled<ceil_div(kCount, kLanes)>([&](auto group) FASTNN_LAMBDA {
    constexpr int kFirst = decltype(group)::value * kLanes;
    store(totals + kFirst, fold_each<least(kLanes, kCount - kFirst)>(sums + kFirst, kAdd));
  });
  unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
    Real* const row = totals + r * kCols;
    if (t.to.earlier) {
      for (int c = 0; c < kCols; ++c)
        row[c] += t.to.earlier[(i + r * spacing) * t.to.earlier_row + j + c];
    }
    __builtin_memcpy(t.to.c + (i + r * spacing) * t.to.c_row + j, row, kCols * sizeof(Real));
  });
}

// Does `count` times kRows rows from `first` on. Each of a block's rows comes from its own part of
// them, so that each load walks through memory in order. The prefetcher then doubles L2's rate.
template <int kRows, int kLastCols>
void dot_kernel(const Tile& tile, Index first, Index count, Index cols, Lookahead& lookahead) {
  const Tile t = tile;
  Lookahead ahead = lookahead;
  for (Index i = first; i < first + count; ++i) {
    Index j = 0;
    for (; j + kLastCols < cols; j += kDotCols) dot_block<kRows, kDotCols>(t, i, count, j, ahead);
    dot_block<kRows, kLastCols>(t, i, count, j, ahead);
  }
  lookahead = ahead;
}

}  // namespace

void multiply_tiles(const Tile& tile, Index first, int rows, Index cols, Index count,
                    Lookahead& lookahead) {
  if (rows > kTileRows) return tile_kernel<kNarrowTileRows, 1, 1>(tile, first, count, lookahead);
  if (rows == kTileRows) {
    return with_sharers(cols, [&]<class Vectors, class Sharers>(Vectors, Sharers) FASTNN_LAMBDA {
      tile_kernel<kTileRows, Vectors::value, Sharers::value>(tile, first, count, lookahead);
    });
  }
  unrolled<kTileRows - 1>([&](auto r) FASTNN_LAMBDA {
    constexpr int kRows = decltype(r)::value + 1;
    if (rows != kRows) return;
    with_vectors(cols, [&]<class Vectors>(Vectors) FASTNN_LAMBDA {
      tile_kernel<kRows, Vectors::value, 1>(tile, first, count, lookahead);
    });
  });
}

void multiply_dots(const Tile& tile, Index rows, Index cols, Lookahead& lookahead) {
  const Index count = rows / kDotRows, left = rows % kDotRows;
  unrolled<kDotCols>([&](auto c) FASTNN_LAMBDA {
    constexpr int kLastCols = decltype(c)::value + 1;
    if ((cols - 1) % kDotCols != c) return;
    if (count) dot_kernel<kDotRows, kLastCols>(tile, 0, count, cols, lookahead);
    unrolled<kDotRows - 1>([&](auto r) FASTNN_LAMBDA {
      constexpr int kLeft = decltype(r)::value + 1;
      if (left == kLeft) dot_kernel<kLeft, kLastCols>(tile, rows - left, 1, cols, lookahead);
    });
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
