// What becomes of finished sums. Every matmul kernel ends here.
#pragma once

#include "cuda/matmul/pack.cuh"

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
  Epilogue<T> sums, column_sums;
};

// Part of the result. Its rows all exist, but it may reach past the last column.
struct Region {
  Index row, col;
  int rows, cols;
};

// The threads that share a region.
struct Crew {
  int rank, size;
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
      T kept[kMaxSlots];
#pragma unroll
      for (int s = 0; s < kMaxSlots; ++s) kept[s] = state[s][run].at[at];
      values[run].at[at] = compute(values[run].at[at], inputs[run].at[at], kept);
#pragma unroll
      for (int s = 0; s < kMaxSlots; ++s) state[s][run].at[at] = kept[s];
    }
  };
  if (e.finish == Finish::update) {
    with_rule(e.rule, [&](auto rule) {
      for_each([&](T gradient, T weight, T* kept) {
        rule.apply(coefficients, gradient, weight, kept);
        return weight;
      });
    });
  } else if (e.finish == Finish::slope) {
    with_activation(e.activation, [&](auto formula) {
      for_each([&](T sum, T activated, T*) { return sum * formula.slope(activated); });
    });
  } else {
    with_activation(e.activation, [&](auto formula) {
      for_each([&](T sum, T bias, T*) { return formula.value(sum + bias); });
    });
  }
}

// Each thread takes kBatch runs at a time, and starts all of their loads before it uses any.
// `sums(Run<T, kWidth>&, row, col)` fetches a run, counting from the region's corner.
template <int kWidth, int kBatch, class T, class Sums>
FASTNN_DEVICE void finish_runs(const Epilogue<T>& e, Region region, Crew crew, Sums&& sums) {
  using Values = Run<T, kWidth>;
  const StepState<T> step = e.finish == Finish::update ? *e.step : StepState<T>{};
  const unsigned across = region.cols / kWidth;
  const int cols = int(least(region.cols, e.cols - region.col));
#pragma unroll 1
  for (int first = crew.rank; first < region.rows * int(across); first += kBatch * crew.size) {
    const auto for_each = [&](auto&& visit) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned place = first + i * crew.size;
        const int row = place / across, col = place % across * kWidth;
        if (row < region.rows && col < cols) visit(i, row, col);
      }
    };
    Values values[kBatch] = {}, inputs[kBatch] = {}, state[kMaxSlots][kBatch] = {};
    for_each([&](int i, int row, int col) {
      const Index r = region.row + row, c = region.col + col;
      if (e.input) inputs[i] = Values::load(e.input + r * e.input_stride + c);
#pragma unroll
      for (int s = 0; s < kMaxSlots; ++s) {
        if (e.slots[s]) state[s][i] = Values::load(e.slots[s] + r * e.cols + c);
      }
    });
    for_each([&](int i, int row, int col) { sums(values[i], row, col); });
    apply(e, step.coefficients, values, inputs, state);
    for_each([&](int i, int row, int col) {
      const Index r = region.row + row, c = region.col + col;
      if (!step.skip) {
        values[i].store(e.out + r * e.cols + c);
#pragma unroll
        for (int s = 0; s < kMaxSlots; ++s) {
          if (e.slots[s]) state[s][i].store(e.slots[s] + r * e.cols + c);
        }
      }
      if constexpr (ptx::kHasWgmma && std::is_same_v<T, float>) {
        if (e.rounded.data) store_rounded(e.rounded, r, c, step.skip ? inputs[i] : values[i]);
      }
    });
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
