// The loss of a row block's rows. A team of lanes takes each row.
#pragma once

#include "cuda/ops/reduce.cuh"
#include "cuda/persistent/sheets.cuh"

namespace fastnn::cuda::persistent {

class RowLoss {
 public:
  // The block's first `valid` rows are among the `batch_rows` of this step.
  FASTNN_DEVICE RowLoss(const Job& job, const Sheet& targets, int valid, int batch_rows)
      : job_(job),
        layer_(job.layout.layers[job.layout.layer_count - 1]),
        targets_(targets),
        valid_(valid),
        batch_rows_(batch_rows),
        team_(1 << job.layout.rows.team_bits),
        lane_(threadIdx.x & (team_ - 1)) {}

  // Writes the last layer's delta, and returns this thread's part of the rows' losses.
  FASTNN_DEVICE float differentiate() const {
    const bool elementwise = job_.objective.loss != Loss::cross_entropy;
    const float share = elementwise ? 1.f / layer_.outputs : 1, weight = share / batch_rows_;
    float total = 0;
    for_each_row(threadIdx.x, [&](int row, bool present) {
      const float* outputs = floats(layer_.output, row);
      float* delta = floats(layer_.delta, row);
      const auto finish = [&](int col, float loss, float gradient) {
        with_activation(layer_.activation, [&](auto f) { gradient *= f.slope(outputs[col]); });
        if (present) delta[col] = row < valid_ ? gradient * weight : 0;
        if (present && row < valid_) total += loss * share;
      };
      if (elementwise) {
        using Formula = math::SquaredError;
        for_each_col([&](int col) {
          const float wanted = target(row, col);
          finish(col, Formula::value(outputs[col], wanted),
                 Formula::gradient(outputs[col], wanted));
        });
        return;
      }
      const float largest = combine(-INFINITY, Larger{}, [&](int col) { return outputs[col]; });
      const float sum = combine(0.f, Add{}, [&](int c) { return math::exp(outputs[c] - largest); });
      const float target_total =
          job_.labelled ? 1 : combine(0.f, Add{}, [&](int col) { return target(row, col); });
      const float log_sum = math::log(sum), scale = 1 / sum;
      for_each_col([&](int col) {
        const float shifted = outputs[col] - largest, wanted = target(row, col);
        finish(col, math::CrossEntropy::value(shifted, log_sum, wanted),
               math::CrossEntropy::gradient(math::exp(shifted) * scale, wanted, target_total));
      });
    });
    return total;
  }

  // This thread's part of the count of correct rows. It starts from the last warp, which
  // differentiate() is the least likely to need.
  FASTNN_DEVICE int count_correct() const {
    int correct = 0;
    for_each_row(threadIdx.x ^ (kThreads - 32), [&](int row, bool present) {
      const float* outputs = floats(layer_.output, row);
      const int chosen = first_largest([&](int col) { return outputs[col]; });
      const int wanted =
          job_.labelled ? label(row) : first_largest([&](int col) { return target(row, col); });
      const bool right =
          layer_.outputs > 1
              ? chosen == wanted
              : math::same_side(outputs[0], job_.labelled ? float(wanted) : target(row, 0)) != 0;
      correct += right && present && row < valid_ && lane_ == 0;
    });
    return correct;
  }

 private:
  // A team beyond the last row repeats it, to keep its warp whole, with `present` false.
  template <class Visit>
  FASTNN_DEVICE void for_each_row(int thread, Visit&& visit) const {
    const int bits = job_.layout.rows.team_bits, rows = job_.layout.rows.rows;
    for (; (thread & -32) >> bits < rows; thread += kThreads) {
      visit(min(thread >> bits, rows - 1), thread >> bits < rows);
    }
  }

  template <class Visit>
  FASTNN_DEVICE void for_each_col(Visit&& visit) const {
#pragma unroll 1
    for (int col = lane_; col < layer_.outputs; col += team_) visit(col);
  }

  template <class V, class Combine, class Read>
  FASTNN_DEVICE V combine(V value, Combine with, Read&& read) const {
    for_each_col([&](int col) { value = with(value, read(col)); });
#pragma unroll 1
    for (int other = 1; other < team_; other *= 2) {
      value = with(value, __shfl_xor_sync(~0u, value, other));
    }
    return value;
  }

  template <class Read>
  FASTNN_DEVICE int first_largest(Read&& read) const {
    const float largest = combine(-INFINITY, Larger{}, read);
    return combine(
        layer_.outputs, [](int a, int b) { return min(a, b); },
        [&](int col) { return read(col) == largest ? col : layer_.outputs; });
  }

  // The low half of its 64 bits.
  FASTNN_DEVICE int label(int row) const { return __float_as_int(*floats(targets_, row)); }

  FASTNN_DEVICE float target(int row, int col) const {
    return job_.labelled ? col == label(row) : floats(targets_, row)[col];
  }

  const Job& job_;
  const Layer& layer_;
  Sheet targets_;
  int valid_, batch_rows_, team_, lane_;
};

}  // namespace fastnn::cuda::persistent
