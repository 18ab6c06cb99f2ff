// What a block does with matrices in its shared memory: fetch, multiply and update them.
#pragma once

#include "cuda/kernel.cuh"
#include "cuda/persistent/job.h"
#include "cuda/quick.cuh"

namespace fastnn::cuda::persistent {

FASTNN_DEVICE Quad& shared(int position) { return dynamic_shared<Quad>()[position]; }

FASTNN_DEVICE float* floats(const Sheet& sheet, int row) {
  return dynamic_shared<float>() + 4 * sheet.at(row, 0);
}

// Starts to copy `rows` rows into `to`, from a matrix whose rows are `stride` floats apart. What
// lies beyond `valid_rows` and `valid_cols` becomes zero.
FASTNN_DEVICE void fetch(const Sheet& to, const Divisor& quads, int rows, const float* from,
                         int stride, int valid_rows, int valid_cols) {
  for (int i = threadIdx.x; i < rows * quads.value; i += kThreads) {
    const int row = quads.divide(i), quad = i - row * quads.value;
    const int valid = row < valid_rows ? valid_cols - 4 * quad : 0;
    const float* source = from + row * stride + 4 * quad;
    const std::uint32_t place = ptx::shared_address(&shared(to.at(row, quad)));
    if (stride % 4 == 0) {
      ptx::copy_async<16>(place, source, valid > 0 ? 16 : 0);
    } else {
      for (int k = 0; k < 4; ++k) ptx::copy_async<4>(place + 4 * k, source + k, valid > k ? 4 : 0);
    }
  }
}

// An operand is *deep* if the product sums along its rows, and wide if down its columns.
enum class Lie { wide, deep };

// Calls `finish(row, quad, value)` once for each quad of the product, from any thread. Each lane
// takes a square of the result, and its share of the depth.
template <Lie kA, Lie kB, class Finish>
FASTNN_DEVICE void multiply(const Split& split, const Sheet& a, const Sheet& b, Finish&& finish) {
  const int lane = threadIdx.x % 32, bits = split.split_bits, width = 32 >> bits;
  const int part = lane >> (5 - bits);
  const int a_step = kA == Lie::deep ? 1 : a.band(), b_step = kB == Lie::deep ? 1 : b.band();
  for (int first = threadIdx.x / 32 * width; first < split.squares; first += kWarps * width) {
    const int wanted = first + (lane & (width - 1)), square = min(wanted, split.squares - 1);
    const int line = split.across.divide(square >> split.paired);
    const int n = (square >> split.paired) - line * split.across.value;
    const int m = (line << split.paired) + (square & split.paired);
    const Quad* from_a = &shared(a.start) + (kA == Lie::deep ? m * a.band() : m) + part * a_step;
    const Quad* from_b = &shared(b.start) + (kB == Lie::deep ? n * b.band() : n) + part * b_step;

    Quad sums[4] = {};
#pragma unroll 2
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
            sums[i].at[j] += (kA == Lie::deep ? x[i].at[k] : x[k].at[i]) *
                             (kB == Lie::deep ? y[j].at[k] : y[k].at[j]);
          }
        }
      }
    }

    // In the first two rounds each lane gives half of its rows away, and keeps the other half.
    int row = 4 * m, rows = 4;
#pragma unroll
    for (int half = 2; half > 0; half /= 2) {
      if (width > 8 * half) break;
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
    for (int other = 4; other >= width; other /= 2) {
      for (float& value : sums[0].at) value += __shfl_xor_sync(~0u, value, other);
    }

    if (wanted >= split.squares || lane % 8 >= width) continue;
#pragma unroll 1
    for (const int end = row + rows; row < end; ++row) {
      finish(row, n, sums[0]);
      for (int i = 0; i < 3; ++i) sums[i] = sums[i + 1];
    }
  }
}

// Updates the quad at `position`, whose slots lie `apart` from it and each other, and returns it.
FASTNN_DEVICE Quad update(Rule rule, const math::Coefficients<float>& coefficients, int position,
                          int apart, const Quad& gradient) {
  Quad weights = shared(position);
  with_rule(rule, [&]<class Formula>(Formula) {
    Quad slots[kMaxSlots];
    for (int s = 0; s < Formula::kSlots; ++s) slots[s] = shared(position + (s + 1) * apart);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      Quick weight(weights.at[k]), state[kMaxSlots];
      for (int s = 0; s < Formula::kSlots; ++s) state[s] = Quick(slots[s].at[k]);
      Formula::apply(coefficients, Quick(gradient.at[k]), weight, state);
      weights.at[k] = weight.value;
      for (int s = 0; s < Formula::kSlots; ++s) slots[s].at[k] = state[s].value;
    }
    for (int s = 0; s < Formula::kSlots; ++s) shared(position + (s + 1) * apart) = slots[s];
  });
  return shared(position) = weights;
}

enum class Way { in, out };

// Moves a quad of a parameter, and the same of its slots, between their arrays and where update()
// finds them. It starts at `offset`, and has `left` floats before its row ends.
FASTNN_DEVICE void transfer(Way way, float* const* arrays, int slots, int offset, int left,
                            int position, int apart) {
  for (int s = 0; s <= slots; ++s) {
    Quad& quad = shared(position + s * apart);
    if (way == Way::in) {
      quad = load_pack(arrays[s] + offset, left);
    } else {
      store_pack(arrays[s] + offset, left, quad);
    }
  }
}

}  // namespace fastnn::cuda::persistent
