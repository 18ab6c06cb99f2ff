// The loss of a row block's rows. A team of lanes takes each row, a quad at a time.
#pragma once

#include "cuda/ops/reduce.cuh"
#include "cuda/persistent/shared.cuh"

namespace fastnn::cuda::persistent {

class RowLoss {
 public:
  // The block's first `valid` rows are among the `batch_rows` of this step.
  FASTNN_DEVICE RowLoss(const Job& job, const Shared& shared, int valid, int batch_rows)
      : job_(job),
        shared_(shared),
        layer_(job.layout.last),
        valid_(valid),
        team_(1 << job.layout.rows.team_bits),
        lane_(threadIdx.x & (team_ - 1)),
        weight_(job.share / batch_rows) {}

  // Writes the last layer's delta, and returns this thread's part of the rows' losses.
  FASTNN_DEVICE float differentiate() const {
    float total = 0;
    for_each_row(shared_.warp, [&](const Row& row) {
      // `entry(output, target, gradient)` gives one entry's loss.
      const auto finish = [&](auto&& entry) {
        for_each_quad(row, [&](int quad) {
          const Quad output = row.outputs[quad], target = targets(row, quad);
          Quad delta;
          for (int k = 0; k < 4; ++k) {
            const float loss = entry(output.at[k], target.at[k], delta.at[k]);
            const bool counts = row.valid && inside(quad, k);
            total += counts ? loss : 0;
            delta.at[k] = counts ? delta.at[k] * weight_ : 0;
          }
          if (layer_.activation != Activation::linear) {
            with_activation(layer_.activation, [&](auto formula) {
              for (int k = 0; k < 4; ++k) delta.at[k] *= formula.slope(output.at[k]);
            });
          }
          shared_[layer_.delta.at(row.index, quad)] = delta;
        });
      };
      if (job_.objective.loss != Loss::cross_entropy) {
        return with_elementwise_loss(job_.objective.loss, [&](auto formula) {
          finish([&](float output, float target, float& gradient) {
            gradient = formula.gradient(output, target);
            return formula.value(output, target);
          });
        });
      }
      const auto outputs = [&](int quad) { return row.outputs[quad]; };
      const float largest =
          combine(row, -INFINITY, Larger{}, outputs, [](float x, int) { return x; });
      const float sum =
          combine(row, 0.f, Add{}, outputs, [&](float x, int) { return math::exp(x - largest); });
      const float target_total =
          job_.labelled ? 1
                        : combine(
                              row, 0.f, Add{}, [&](int quad) { return targets(row, quad); },
                              [](float x, int) { return x; });
      const float log_sum = math::log(sum), scale = __fdividef(1, sum);
      finish([&](float output, float target, float& gradient) {
        const float shifted = output - largest;
        gradient = math::CrossEntropy::gradient(math::exp(shifted) * scale, target, target_total);
        return math::CrossEntropy::value(shifted, log_sum, target);
      });
    });
    return total * job_.share;
  }

  // This thread's part of the count of correct rows. It starts from the middle warp, which has less
  // other work than the first and the last.
  FASTNN_DEVICE int count_correct() const {
    int correct = 0;
    for_each_row(shared_.warp ^ kWarps / 2, [&](const Row& row) {
      const int chosen = first_largest(row, [&](int quad) { return row.outputs[quad]; });
      const int wanted = job_.labelled
                             ? label(row)
                             : first_largest(row, [&](int quad) { return targets(row, quad); });
      const float single = job_.labelled ? wanted : row.targets->at[0];
      const bool right =
          layer_.outputs > 1 ? chosen == wanted : math::same_side(row.outputs->at[0], single);
      correct += right && row.valid && lane_ == 0;
    });
    return correct;
  }

 private:
  struct Row {
    int index;
    int quads;  // 0 for a team beyond the last row, which only keeps its warp whole
    bool valid;
    const Quad *outputs, *targets;
  };

  template <class Visit>
  FASTNN_DEVICE void for_each_row(int warp, Visit&& visit) const {
    const RowBlocks& rows = job_.layout.rows;
    for (; 32 * warp >> rows.team_bits < rows.rows; warp += kWarps) {
      const int wanted = (32 * warp + threadIdx.x % 32) >> rows.team_bits;
      const int row = min(wanted, rows.rows - 1);
      visit(Row{row, wanted == row ? layer_.output.quads : 0, wanted == row && row < valid_,
                &shared_[layer_.output.at(row, 0)], &shared_[rows.targets.at(row, 0)]});
    }
  }

  template <class Visit>
  FASTNN_DEVICE void for_each_quad(const Row& row, Visit&& visit) const {
#pragma unroll 1
    for (int quad = lane_; quad < row.quads; quad += team_) visit(quad);
  }

  FASTNN_DEVICE bool inside(int quad, int k) const {
    return k == 0 || 4 * quad + k < layer_.outputs;
  }

  // Combines `term(number, column)` over the row's numbers, which `read(quad)` gives.
  template <class V, class Combine, class Read, class Term>
  FASTNN_DEVICE V combine(const Row& row, V nothing, Combine with, Read&& read, Term&& term) const {
    V value = nothing;
    for_each_quad(row, [&](int quad) {
      const Quad numbers = read(quad);
      V terms[4];
      for (int k = 0; k < 4; ++k)
        terms[k] = math::select(inside(quad, k), term(numbers.at[k], 4 * quad + k), nothing);
      value = with(with(value, terms[0]), with(with(terms[1], terms[2]), terms[3]));
    });
#pragma unroll
    for (int other = 1; other < 32; other *= 2) {
      if (other >= team_) break;
      value = with(value, __shfl_xor_sync(~0u, value, other));
    }
    return value;
  }

  template <class Read>
  FASTNN_DEVICE int first_largest(const Row& row, Read&& read) const {
    const float largest = combine(row, -INFINITY, Larger{}, read, [](float x, int) { return x; });
    return combine(
        row, layer_.outputs, [](int a, int b) { return min(a, b); }, read,
        [&](float x, int col) { return x == largest ? col : layer_.outputs; });
  }

  // The low half of its 64 bits.
  FASTNN_DEVICE static int label(const Row& row) { return __float_as_int(row.targets->at[0]); }

  FASTNN_DEVICE Quad targets(const Row& row, int quad) const {
    Quad targets = row.targets[job_.labelled ? 0 : quad];
    const int ahead = __float_as_int(targets.at[0]) - 4 * quad;
    for (int k = 0; k < 4; ++k) targets.at[k] = job_.labelled ? k == ahead : targets.at[k];
    return targets;
  }

  const Job& job_;
  const Shared& shared_;
  const Layer& layer_;
  int valid_, team_, lane_;
  float weight_;  // of one entry in the batch's loss
};

}  // namespace fastnn::cuda::persistent
