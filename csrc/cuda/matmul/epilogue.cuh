// What becomes of finished sums. Every matmul kernel ends here.
#pragma once

#include "cuda/matmul/pack.cuh"
#include "cuda/quick.cuh"

namespace fastnn::cuda {

// Finish::gradient appears as Finish::activate with nothing to apply.
template <class T>
struct Epilogue {
  Finish finish;
  Activation activation;
  Rule rule;
  bool quads;  // every matrix here may be accessed four numbers at a time
  T* out;      // contiguous, or null where there is nothing to write
  Index cols;
  const T* input;  // the bias, the activated values or the weights; may be null
  Index input_stride;
  T* slots[kMaxSlots];  // null where the rule has none
  const StepState<T>* step;
  Planes rounded;  // a second copy of the result, if its data is not null
};

// The epilogue that only stores.
template <class T>
Epilogue<T> storing(T* out, Index cols) {
  return {.finish = Finish::activate,
          .quads = aligned16(out) && cols % 4 == 0,
          .out = out,
          .cols = cols};
}

template <class T>
bool only_stores(const Epilogue<T>& e) {
  return e.finish == Finish::activate && e.activation == Activation::linear && !e.input &&
         !e.rounded.data;
}

// A product's operands, with the epilogues of its sums and of b's column sums.
template <class T>
struct Problem {
  Operand<T> a, b;
  Index depth;
  bool operands_ready;
  Epilogue<T> sums, column_sums;
};

// Part of the result. Its rows all exist, but it may reach past the last column.
struct Region {
  Index row, col;
  int rows, cols;  // cols is a power of two
};

// The threads that share a region. Up to `abreast`, a power of two that divides `size`, share a
// row.
struct Crew {
  unsigned rank, size, abreast;
};

// Replaces each of `values` by its result, and advances `state`.
template <int kCount, int kWidth, class T>
FASTNN_DEVICE void apply(const Epilogue<T>& e, const math::Coefficients<T>& coefficients,
                         Run<T, kWidth> (&values)[kCount], const Run<T, kWidth> (&inputs)[kCount],
                         Run<T, kWidth> (&state)[kMaxSlots][kCount]) {
  const auto for_each = [&](auto&& compute) {
#pragma unroll
    for (int i = 0; i < kCount * kWidth; ++i) {
      const int run = i / kWidth, at = i % kWidth;
      values[run].at[at] = compute(values[run].at[at], inputs[run].at[at], run, at);
    }
  };
  if (e.finish == Finish::update) {
    using V = std::conditional_t<std::is_same_v<T, float>, Quick, T>;
    with_rule(e.rule, [&](auto rule) {
      for_each([&](T gradient, T before, int run, int at) {
        V weight(before), kept[kMaxSlots];
#pragma unroll
        for (int s = 0; s < kMaxSlots; ++s) kept[s] = V(state[s][run].at[at]);
        rule.apply(coefficients, V(gradient), weight, kept);
#pragma unroll
        for (int s = 0; s < kMaxSlots; ++s) state[s][run].at[at] = T(kept[s]);
        return T(weight);
      });
    });
  } else if (e.finish == Finish::slope) {
    with_activation(e.activation, [&](auto formula) {
      for_each([&](T sum, T activated, int, int) { return sum * formula.slope(activated); });
    });
  } else {
    with_activation(e.activation, [&](auto formula) {
      for_each([&](T sum, T bias, int, int) { return formula.value(sum + bias); });
    });
  }
}

// Finishes up to kBatch runs that lie `down` rows apart, of which `count` exist, and starts all of
// their loads before it uses any. `sums(run, i)` fetches the sums of one.
template <int kWidth, int kBatch, class T, class Sums>
FASTNN_DEVICE void finish_batch(const Epilogue<T>& e, const StepState<T>& step, Index row,
                                Index col, int down, int count, Sums&& sums) {
  using Values = Run<T, kWidth>;
  const auto for_each = [&](auto* place, Index stride, auto&& visit) {
    if (!place) return;
    place += row * stride + col;
#pragma unroll
    for (int i = 0; i < kBatch; ++i, place += down * stride) {
      if (i < count) visit(i, place);
    }
  };
  Values values[kBatch] = {}, inputs[kBatch] = {}, state[kMaxSlots][kBatch] = {};
  for_each(e.input, e.input_stride, [&](int i, const T* from) { inputs[i] = Values::load(from); });
#pragma unroll
  for (int s = 0; s < kMaxSlots; ++s) {
    for_each(e.slots[s], e.cols, [&](int i, const T* from) { state[s][i] = Values::load(from); });
  }
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    if (i < count) sums(values[i], i);
  }
  apply(e, step.coefficients, values, inputs, state);
  if (!step.skip) {
    for_each(e.out, e.cols, [&](int i, T* to) { values[i].store(to); });
#pragma unroll
    for (int s = 0; s < kMaxSlots; ++s) {
      for_each(e.slots[s], e.cols, [&](int i, T* to) { state[s][i].store(to); });
    }
  }
  if constexpr (ptx::kHasWgmma && std::is_same_v<T, float>) {
    if (!e.rounded.data) return;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = step.skip ? inputs[i] : values[i];
    store_rounded(e.rounded, row, col, down, count, values);
  }
}

// `sums(run, row, col)` fetches one run of sums, counting from the region's corner.
template <int kWidth, int kBatch, class T, class Sums>
FASTNN_DEVICE void finish_runs(const Epilogue<T>& e, Region region, Crew crew, Sums&& sums) {
  const StepState<T> step = e.finish == Finish::update ? *e.step : StepState<T>{};
  const unsigned abreast = min(crew.abreast, unsigned(region.cols / kWidth));
  const int down = crew.size / abreast, cols = int(least(region.cols, e.cols - region.col));
  const int top = crew.rank / abreast, mine = (region.rows - top + down - 1) / down;
#pragma unroll 1
  for (int done = 0; done < mine; done += kBatch) {
#pragma unroll 1
    for (int col = crew.rank % abreast * kWidth; col < cols; col += abreast * kWidth) {
      const int row = top + done * down, count = mine - done;
      finish_batch<kWidth, kBatch>(e, step, region.row + row, region.col + col, down, count,
                                   [&](auto& run, int i) { sums(run, row + i * down, col); });
    }
  }
}

// The region's first column and its width are multiples of 4.
template <int kBatch, class T, class Sums>
FASTNN_DEVICE void finish(const Epilogue<T>& e, Region region, Crew crew, Sums&& sums) {
  if (e.quads) {
    finish_runs<4, kBatch>(e, region, crew, sums);
  } else {
    finish_runs<1, kBatch>(e, region, crew, sums);
  }
}

}  // namespace fastnn::cuda
