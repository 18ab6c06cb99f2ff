// One row's loss, gradient and accuracy, for the kernels that score rows.
#pragma once

#include "cuda/ops/logits.cuh"
#include "cuda/ops/loss.h"

namespace fastnn::cuda {

// Scoring, as a kernel sees it. Exactly one of `labels` and `targets` is set.
template <class T>
struct LossJob {
  RowLayout layout;
  Objective objective;
  const T* predictions;
  const Index* labels;
  const T* targets;
  T* gradient;
  Activation activation;
  Index size;       // of the predictions
  T weight;         // of one entry in the mean loss
  double row_part;  // of one entry in its row's loss
  Score* scores;
  Guard guard;
};

template <class T>
LossJob<T> loss_job(const Scoring& s, const RowLayout& layout) {
  const bool labelled = s.targets.dtype == DType::int64;
  const double row_part =
      s.objective.loss == Loss::cross_entropy ? 1 : 1 / double(s.predictions.cols);
  return {.layout = layout,
          .objective = s.objective,
          .predictions = data_of<T>(s.predictions),
          .labels = labelled ? data_of<Index>(s.targets) : nullptr,
          .targets = labelled ? nullptr : data_of<T>(s.targets),
          .gradient = data_of<T>(s.gradient),
          .activation = s.activation,
          .size = size_of(s.predictions),
          .weight = T(row_part / double(s.predictions.rows)),
          .row_part = row_part,
          .scores = s.scores,
          .guard = s.guard};
}

template <class P, class T>
__device__ __forceinline__ void store_gradient(const LossJob<T>& job, const Share<P>& share, int p,
                                               P gradient, const P& predictions) {
  for (T& value : gradient.at) value *= job.weight;
  if (job.activation != Activation::linear) {
    with_activation(job.activation, [&](auto formula) {
      for (int k = 0; k < P::kSize; ++k) gradient.at[k] *= formula.slope(predictions.at[k]);
    });
  }
  share.store(job.gradient, p, gradient);
}

// The first column that holds the row's largest number, where `read(p)` gives a pack.
template <class P, class Read>
__device__ __forceinline__ Index first_largest(const Share<P>& share, Read&& read) {
  auto best = -typename P::Number(INFINITY);
  Index column = share.column(0);
#pragma unroll 1
  for (int p = 0; p < share.packs; ++p) {
    const P pack = read(p);
    for (int k = 0; k < P::kSize; ++k) {
      if (!(pack.at[k] > best)) continue;
      best = pack.at[k];
      column = share.column(p) + k;
    }
  }
  const bool has_largest = best == reduce(best, share.team, Larger{});
  return reduce(has_largest ? column : share.layout.cols, share.team, Smaller{});
}

// 1 in one of the team's threads if accuracy counts the row, and else 0.
template <class P, class T, class Read>
__device__ __forceinline__ int count_correct(const LossJob<T>& job, const Share<P>& share,
                                             Read&& predictions) {
  const Index row = share.row;
  const bool counts = share.real && share.lane == 0;
  if (job.layout.cols == 1) {
    return counts && math::same_side(job.predictions[row],
                                     job.labels ? T(job.labels[row]) : job.targets[row]);
  }
  const auto targets = [&](int p) { return share.load(job.targets, p); };
  const Index wanted = job.labels ? job.labels[row] : first_largest(share, targets);
  return first_largest(share, predictions) == wanted && counts;
}

// A row's targets for cross-entropy, of two kinds. `any_in(p)` is false where that pack is all 0.
template <class P>
struct Label {
  using T = typename P::Number;
  static constexpr T total = 1;
  const Share<P>& share;
  Index label;

  __device__ Label(const LossJob<T>& job, const Share<P>& of)
      : share(of), label(job.labels[of.row]) {}
  __device__ bool any_in(int p) const {
    const std::uint64_t pack = std::uint64_t(label) / P::kSize;
    return int(pack & (share.team - 1)) == share.lane && int(pack >> share.layout.team_bits) == p;
  }
  __device__ P operator[](int) const {
    P pack;
    for (int k = 0; k < P::kSize; ++k) pack.at[k] = (label & (P::kSize - 1)) == k;
    return pack;
  }
};

template <class P>
struct Distribution {
  using T = typename P::Number;
  double running = 0;
  CachedRow<P> values;
  T total;

  __device__ Distribution(const LossJob<T>& job, const Share<P>& share)
      : values(share, job.targets, 1, [&](int, const P& pack) { running += pack.combined(Add{}); }),
        total(reduce(T(running), share.team, Add{})) {}
  __device__ bool any_in(int) const { return true; }
  __device__ P operator[](int p) const { return values[p]; }
};

// This and the next add the thread's part of the row's score to `mine`.
template <class Targets, class P, class T>
__device__ __forceinline__ void cross_entropy_row(const LossJob<T>& job, const Share<P>& share,
                                                  Score& mine) {
  using Formula = math::CrossEntropy;
  const Targets targets(job, share);
  const Logits<P> logits(share, job.predictions);
  if (job.objective.accuracy) {
    mine.correct += count_correct(job, share, [&](int p) { return logits.values[p]; });
  }
  const T log_total = math::log(logits.total), scale = T(1) / logits.total;
#pragma unroll 1
  for (int p = 0; p < share.packs; ++p) {
    if (!job.gradient && !targets.any_in(p)) continue;
    const P values = logits.values[p];
    P target = {};
    if (targets.any_in(p)) {
      target = targets[p];
      T loss = 0;
      for (int k = 0; k < P::kSize; ++k) {
        loss += Formula::value(values.at[k] - logits.largest, log_total, target.at[k]);
      }
      mine.loss += loss;
    }
    if (!job.gradient) continue;
    P gradient = logits.scaled_exp(values, scale);
    for (int k = 0; k < P::kSize; ++k) {
      gradient.at[k] = Formula::gradient(gradient.at[k], target.at[k], T(targets.total));
    }
    store_gradient(job, share, p, gradient, values);
  }
}

// The last row ends with the predictions, so it may be short.
template <class P, class T>
__device__ __forceinline__ void elementwise_row(const LossJob<T>& job, Share<P> share,
                                                Score& mine) {
  struct Pair {
    P values, targets;
  };
  const Index left = job.size - share.row * job.layout.cols;
  if (share.real && left < job.layout.cols) share.packs = share.packs_in(left);
  const auto predictions = [&](int p) { return share.load(job.predictions, p); };
  if (job.objective.accuracy) mine.correct += count_correct(job, share, predictions);
  const auto read = [&](int p) { return Pair{predictions(p), share.load(job.targets, p)}; };
  share.scan(read, [&](int p, const Pair& pair) {
    P gradient = {};
    T loss = 0;
    with_elementwise_loss(job.objective.loss, [&](auto formula) {
      for (int k = 0; k < P::kSize; ++k) {
        loss += formula.value(pair.values.at[k], pair.targets.at[k]);
        gradient.at[k] = formula.gradient(pair.values.at[k], pair.targets.at[k]);
      }
    });
    mine.loss += loss;
    if (job.gradient) store_gradient(job, share, p, gradient, pair.values);
  });
}

// Whether the step has failed ahead of its loss.
__device__ __forceinline__ bool has_failed(const Guard& guard) {
  return guard.skip && (*guard.bad_features | (guard.earlier_skip ? *guard.earlier_skip : 0));
}

// Writes the block's score, from its first `threads` threads, which is a warp or all of them.
template <class T>
__device__ __forceinline__ void report(const LossJob<T>& job, const Score& mine, int threads,
                                       bool failed) {
  const double loss = reduce(mine.loss, threads, Add{});
  const Index correct = job.objective.accuracy ? reduce(mine.correct, threads, Add{}) : 0;
  if (threadIdx.x != 0) return;
  job.scores[blockIdx.x] = {loss * job.row_part, correct};
  if (job.guard.skip && (failed || loss - loss != 0)) atomicMax(job.guard.skip, 1);
}

}  // namespace fastnn::cuda
