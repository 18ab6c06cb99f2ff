// The innermost loops of a dense product.
#pragma once

#include "cpu/kernels/landing.h"
#include "cpu/kernels/lookahead.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Sums restart after this many terms, which keeps long ones accurate.
constexpr Index kSumBlock = 256;
// Dot products spread each sum over the lanes, so their blocks can be deeper.
constexpr Index kDotDepth = kSumBlock * kLanes;

// a @ b, for tiles of up to kTileRows rows and kTileVectors whole vectors. No alignment is needed.
struct Tile {
  Index depth;  // at least 1
  const Real* a;
  Index a_row, a_col;
  const Real* b;  // its rows have stride 1
  Index b_row;
  Landing to;
  Index b_jump = 0;  // as in Matrix; for dot products only
};

// A tile's sums, in registers. `a` and `b` move on with each term.
template <int kRows, int kVectors>
struct TileSums {
  const Real* a;
  const Index a_row, a_col;
  const Real* b;
  const Index b_row;
  Vec sums[kRows][kVectors];

  FASTNN_INLINE TileSums(const Tile& t, Index i)
      : a(t.a + i * t.a_row), a_row(t.a_row), a_col(t.a_col), b(t.b), b_row(t.b_row) {
    unrolled<kRows * kVectors>([&](auto s) FASTNN_LAMBDA { sums[s / kVectors][s % kVectors] = 0; });
  }

  FASTNN_INLINE void add_term() {
    Vec row[kVectors];
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      row[v] = kRows > 1 ? in_register(load(b + v * kLanes)) : load(b + v * kLanes);
    });
    unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
      const Vec factor = a[r * a_row];
      unrolled<kVectors>([&](auto v)
                             FASTNN_LAMBDA { sums[r][v] = fma(factor, row[v], sums[r][v]); });
    });
    a = kRows > 1 ? opaque(a + a_col) : a + a_col;
    b += b_row;
  }
};

// A tile of one vector may also have this many rows: kTileRows sums cannot cover an FMA's latency.
constexpr int kNarrowTileRows = 8;

// Does `count` such tiles, one below another, from the row `first` on.
void multiply_tiles(const Tile& tile, Index first, int rows, int vectors, Index count,
                    Lookahead& lookahead);

// The same for any rows and columns, where `b` is stored transposed: each entry is a dot product
// of two runs of stride 1, so no lanes are wasted however few the columns. `a_col` is unused, and
// `b_row` is the distance between columns. The landing only adds what is earlier, and stores.
void multiply_dots(const Tile& tile, Index rows, Index cols, Lookahead& lookahead);

}  // namespace fastnn::cpu::FASTNN_BUILD
