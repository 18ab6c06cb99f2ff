// One row's loss, gradient and metrics, for the kernels that score rows. `kPlain` leaves out all
// that is_plain() rules out.
#pragma once

#include "cuda/ops/logits.cuh"
#include "cuda/ops/loss.h"

namespace fastnn::cuda {

FASTNN_INLINE bool is_binary(Loss loss) {
  bool binary = false;
  with_elementwise_loss(loss, 0, [&](auto formula) { binary = formula.kBinary; });
  return binary;
}

// Scoring, as a kernel sees it. Exactly one of `labels` and `targets` is set.
template <class T>
struct LossJob {
  RowLayout layout;
  Objective objective;
  const T* predictions;
  const Index* labels;
  const T* targets;
  const T* row_weights;
  T* gradient;
  Activation activation;
  Index size;        // of the predictions
  T weight;          // of one entry in the mean loss
  double row_part;   // of one entry in its row's loss
  double mean_part;  // of one entry in a mean over its row
  bool binary;       // whether accuracy counts entries, not rows
  Score* scores;
  Guard guard;
};

template <class T>
LossJob<T> loss_job(const Scoring& s, const RowLayout& layout) {
  const bool labelled = s.targets.dtype == DType::int64;
  const double mean_part = 1 / double(s.predictions.cols);
  const double row_part = s.objective.loss == Loss::cross_entropy ? 1 : mean_part;
  return {.layout = layout,
          .objective = s.objective,
          .predictions = data_of<T>(s.predictions),
          .labels = labelled ? data_of<Index>(s.targets) : nullptr,
          .targets = labelled ? nullptr : data_of<T>(s.targets),
          .row_weights = static_cast<const T*>(s.weights),
          .gradient = data_of<T>(s.gradient),
          .activation = s.activation,
          .size = size_of(s.predictions),
          .weight = T(row_part / double(s.predictions.rows)),
          .row_part = row_part,
          .mean_part = mean_part,
          .binary = is_binary(s.objective.loss),
          .scores = s.scores,
          .guard = s.guard};
}

template <bool kPlain, class T>
__device__ __forceinline__ T weight_of_row(const LossJob<T>& job, Index row) {
  return !kPlain && job.row_weights ? job.row_weights[row] : T(1);
}

template <class P>
__device__ __forceinline__ void add_errors(const P& predictions, const P& targets, Score& mine) {
  typename P::Number squared = 0, absolute = 0;
  for (int k = 0; k < P::kSize; ++k) {
    squared += math::SquaredError::value(predictions.at[k], targets.at[k]);
    absolute += math::AbsoluteError::value(predictions.at[k], targets.at[k]);
  }
  mine.squared_error += squared;
  mine.absolute_error += absolute;
}

template <class P, class T>
__device__ __forceinline__ void store_gradient(const LossJob<T>& job, const Share<P>& share, int p,
                                               P gradient, T row_weight, const P& predictions) {
  for (T& value : gradient.at) value *= job.weight * row_weight;
  share.store(job.gradient, p, times_slope(gradient, job.activation, predictions));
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
                                     job.labels ? T(job.labels[row]) : job.targets[row]) != 0;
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
template <bool kPlain, class Targets, class P, class T>
__device__ __forceinline__ void cross_entropy_row(const LossJob<T>& job, const Share<P>& share,
                                                  Score& mine) {
  using Formula = math::CrossEntropy;
  const Targets targets(job, share);
  const Logits<P> logits(share, job.predictions);
  if (job.objective.accuracy) {
    mine.correct += count_correct(job, share, [&](int p) { return logits.values[p]; });
  }
  const T log_total = math::log(logits.total), scale = T(1) / logits.total;
  const T weight = weight_of_row<kPlain>(job, share.row);
  const bool errors = !kPlain && job.objective.errors, needs_all = job.gradient || errors;
#pragma unroll 1
  for (int p = 0; p < share.packs; ++p) {
    if (!needs_all && !targets.any_in(p)) continue;
    const P values = logits.values[p];
    P target = {};
    if (targets.any_in(p)) {
      target = targets[p];
      T loss = 0;
      for (int k = 0; k < P::kSize; ++k) {
        loss += Formula::value(values.at[k] - logits.largest, log_total, target.at[k]);
      }
      mine.loss += math::weighted(weight, loss);
    }
    if (!needs_all) continue;
    P gradient = logits.scaled_exp(values, scale);
    if (errors) add_errors(gradient, target, mine);
    for (int k = 0; k < P::kSize; ++k) {
      gradient.at[k] = Formula::gradient(gradient.at[k], target.at[k], T(targets.total));
    }
    if (job.gradient) store_gradient(job, share, p, gradient, weight, values);
  }
}

// The last row ends with the predictions, so it may be short.
template <bool kPlain, class P, class T>
__device__ __forceinline__ void elementwise_row(const LossJob<T>& job, Share<P> share,
                                                Score& mine) {
  struct Pair {
    P values, targets;
  };
  const Index left = job.size - share.row * job.layout.cols;
  if (share.real && left < job.layout.cols) share.packs = share.packs_in(left);
  const auto predictions = [&](int p) { return share.load(job.predictions, p); };
  if (job.objective.accuracy && (kPlain || !job.binary)) {
    mine.correct += count_correct(job, share, predictions);
  }
  const T weight = weight_of_row<kPlain>(job, share.row);
  const auto read = [&](int p) { return Pair{predictions(p), share.load(job.targets, p)}; };
  const auto use = [&](int p, const Pair& pair) {
    P gradient = {}, predicted = {};
    T loss = 0;
    const auto apply = [&]<class Formula>(Formula formula) {
      for (int k = 0; k < P::kSize; ++k) {
        loss += formula.value(pair.values.at[k], pair.targets.at[k]);
        gradient.at[k] = formula.gradient(pair.values.at[k], pair.targets.at[k]);
        predicted.at[k] = Formula::Link::value(pair.values.at[k]);
      }
    };
    if constexpr (kPlain) {
      apply(math::SquaredError{});
    } else {
      with_elementwise_loss(job.objective.loss, job.objective.delta, apply);
      if (job.objective.errors) add_errors(predicted, pair.targets, mine);
      if (job.objective.accuracy && job.binary) {
        T right = 0;
        for (int k = 0; k < P::kSize; ++k) {
          right += math::same_side(predicted.at[k], pair.targets.at[k]);
        }
        mine.correct += right;
      }
    }
    mine.loss += math::weighted(weight, loss);
    if (job.gradient) store_gradient(job, share, p, gradient, weight, pair.values);
  };
  if constexpr (kPlain) {
    share.scan(read, use);
  } else if (job.targets) {
#pragma unroll 1
    for (int p = 0; p < share.packs; ++p) use(p, read(p));
  }
}

// Whether the step has failed ahead of its loss.
__device__ __forceinline__ bool has_failed(const Guard& guard) {
  return guard.skip && (*guard.bad_features | (guard.earlier_skip ? *guard.earlier_skip : 0));
}

// Writes the block's score, from its first `threads` threads, which is a warp or all of them.
template <bool kPlain, class T>
__device__ __forceinline__ void report(const LossJob<T>& job, const Score& mine, int threads,
                                       bool failed) {
  const auto total = [&](bool wanted, double part) {
    return wanted ? reduce(part, threads, Add{}) : 0;
  };
  const bool errors = !kPlain && job.objective.errors;
  const double loss = total(true, mine.loss);
  const Score score{loss * job.row_part,
                    total(job.objective.accuracy, mine.correct) * (job.binary ? job.mean_part : 1),
                    total(errors, mine.squared_error) * job.mean_part,
                    total(errors, mine.absolute_error) * job.mean_part};
  if (threadIdx.x != 0) return;
  job.scores[blockIdx.x] = score;
  if (job.guard.skip && (failed || loss - loss != 0)) atomicMax(job.guard.skip, 1);
}

}  // namespace fastnn::cuda
