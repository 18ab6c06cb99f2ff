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
//
// Where the last vector has few columns, kSharers rows each take a part of one such vector. Joining
// their factors needs no FMA unit on most processors. Call `spread` after the last term.
template <int kRows, int kVectors, int kSharers = 1>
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
    Vec row[kVectors], joined;
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      row[v] = load(b + v * kLanes);
      if (v == kLast) row[v] = pick(row[v], row[v], [](int lane) { return lane % kPart; });
      if (kRows > 1) row[v] = in_register(row[v]);
    });
    unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
      constexpr int kRow = decltype(r)::value, kPlace = kRow % kSharers;
      const Vec factor = a[r * a_row];
      unrolled<kLast>([&](auto v) FASTNN_LAMBDA { sums[r][v] = fma(factor, row[v], sums[r][v]); });
      constexpr auto join = [](int lane) { return lane / kPart == kPlace ? kLanes + lane : lane; };
      joined = kPlace ? pick(joined, in_register(factor), join) : factor;
      Vec& shared = sums[kRow - kPlace][kLast];
      if (kPlace == kSharers - 1 || kRow == kRows - 1) shared = fma(joined, row[kLast], shared);
    });
    a = kRows > 1 ? opaque(a + a_col) : a + a_col;
    b += b_row;
  }

  // Gives each row its own last vector, with zeros after its part.
  FASTNN_INLINE void spread() {
    unrolled<kRows>([&](auto r) FASTNN_LAMBDA {
      constexpr int kRow = kRows - 1 - decltype(r)::value, kPlace = kRow % kSharers;
      sums[kRow][kLast] = pick(sums[kRow - kPlace][kLast], 0, [](int lane) {
        return lane < kPart ? kPlace * kPart + lane : kLanes + lane;
      });
    });
  }

 private:
  static constexpr int kLast = kVectors - 1, kPart = kLanes / kSharers;
};

// Vectors of 16 bytes come with no units to spare for joining factors.
constexpr bool kSharesVectors = kVectorBytes > 16;

// The rows that can share the last vector of a strip with so many columns.
FASTNN_INLINE int sharers(Index cols) {
  const Index last = (cols - 1) % kLanes + 1;
  if (!kSharesVectors || cols < kLanes) return 1;
  return 4 * last <= kLanes ? 4 : 2 * last <= kLanes ? 2 : 1;
}

// Calls `use` with the number of vectors in such a strip, as a constant.
template <class Use>
FASTNN_INLINE void with_vectors(Index cols, const Use& use) {
  const Index vectors = ceil_div(cols, kLanes);
  unrolled<kTileVectors>([&](auto v) FASTNN_LAMBDA {
    if (vectors == v + 1) use(std::integral_constant<int, decltype(v)::value + 1>{});
  });
}

// The same, with its sharers too.
template <class Use>
FASTNN_INLINE void with_sharers(Index cols, const Use& use) {
  const int count = sharers(cols);
  with_vectors(cols, [&]<class Vectors>(Vectors vectors) FASTNN_LAMBDA {
    unrolled<(kSharesVectors && Vectors::value > 1 ? 3 : 1)>([&](auto s) FASTNN_LAMBDA {
      if (count == 1 << s) use(vectors, std::integral_constant<int, 1 << decltype(s)::value>{});
    });
  });
}

// A tile of one vector may also have this many rows: kTileRows sums cannot cover an FMA's latency.
constexpr int kNarrowTileRows = 8;

// Does `count` tiles of `rows` by `cols`, one below another, from the row `first` on.
void multiply_tiles(const Tile& tile, Index first, int rows, Index cols, Index count,
                    Lookahead& lookahead);

// The same for any rows and columns, where `b` is stored transposed: each entry is a dot product
// of two runs of stride 1, so no lanes are wasted however few the columns. `a_col` is unused, and
// `b_row` is the distance between columns. The landing only adds what is earlier, and stores.
void multiply_dots(const Tile& tile, Index rows, Index cols, Lookahead& lookahead);

}  // namespace fastnn::cpu::FASTNN_BUILD
