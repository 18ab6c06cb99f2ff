// The product of two matrices in shared memory, by one block. These are so small that the time goes
// to the length of each thread's chain of instructions, so the depth is split as well as the
// result.
#pragma once

#include "cuda/persistent/shared.cuh"

namespace fastnn::cuda::persistent {

// A lane's part of the result: the same quad of 1, 2 or 4 rows, from `row` on, within one square.
struct Piece {
  int row, quad, rows;
  Quad sums[4];

  // Calls `use(r, sum)` for each row `row + r`.
  template <class Use>
  FASTNN_DEVICE void for_each(Use&& use) const {
    use(0, sums[0]);
    if (rows == 1) return;
    use(1, sums[1]);
    if (rows == 2) return;
    use(2, sums[2]);
    use(3, sums[3]);
  }

  // Adds up the lanes that lie multiples of `width` apart. In the first two rounds each gives half
  // of its rows away and keeps the rest. After those, lanes that differ in their low three bits
  // agree.
  FASTNN_DEVICE void combine(int lane, int width) {
#pragma unroll
    for (int half = 2; half > 0; half /= 2) {
      if (8 * half < width) return;
      const bool upper = lane & 8 * half;
#pragma unroll
      for (int i = 0; i < half; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float low = sums[i].at[j], high = sums[i + half].at[j];
          sums[i].at[j] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, 8 * half);
        }
      }
      row += upper ? half : 0;
      rows = half;
    }
#pragma unroll
    for (int other = 4; other > 0; other /= 2) {
      if (other < width) return;
      for (float& value : sums[0].at) value += __shfl_xor_sync(~0u, value, other);
    }
  }
};

// An operand is *deep* if the product sums along its rows, and wide if down its columns.
enum class Lie { wide, deep };

// Calls `finish(piece)` from any threads, so that the pieces cover the product once.
template <Lie kA, Lie kB, class Finish>
FASTNN_DEVICE void multiply(const Shared& shared, Split split, Sheet a, Sheet b, Finish&& finish) {
  const int lane = threadIdx.x % 32, bits = split.split_bits, width = 32 >> bits;
  const int part = lane >> (5 - bits);
  const int a_step = kA == Lie::deep ? 1 : a.band(), b_step = kB == Lie::deep ? 1 : b.band();
  for (int first = shared.warp * width; first < split.squares; first += kWarps * width) {
    const int wanted = first + (lane & (width - 1)), square = min(wanted, split.squares - 1);
    const int line = split.across.divide(square >> split.paired);
    const int n = (square >> split.paired) - line * split.across.value;
    const int m = (line << split.paired) + (square & split.paired);
    const Quad* from_a = &shared[a.start + (kA == Lie::deep ? m * a.band() : m) + part * a_step];
    const Quad* from_b = &shared[b.start + (kB == Lie::deep ? n * b.band() : n) + part * b_step];

    Piece piece{4 * m, n, 4, {}};
#pragma unroll 1
    for (int depth = part; depth < split.depth; depth += 1 << bits) {
      Quad x[4], y[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) x[i] = from_a[i * a.quads], y[i] = from_b[i * b.quads];
      from_a += a_step << bits;
      from_b += b_step << bits;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int j = 0; j < 4; ++j) {
            piece.sums[i].at[j] += (kA == Lie::deep ? x[i].at[k] : x[k].at[i]) *
                                   (kB == Lie::deep ? y[j].at[k] : y[k].at[j]);
          }
        }
      }
    }
    piece.combine(lane, width);
    if (wanted < split.squares && lane % 8 < width) finish(piece);
  }
}

}  // namespace fastnn::cuda::persistent
