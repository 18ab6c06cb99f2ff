#include "cuda/ops/loss.h"

#include "cuda/ops/score.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr Index kFlatRow = 1024;

// Scoring, as a kernel sees it. Exactly one of `labels` and `targets` is set.
template <class T>
struct Job {
  RowLayout layout;
  Objective objective;
  const T* predictions;
  const Index* labels;
  const T* targets;
  T* gradient;
  Activation activation;
  Index size;      // of the predictions
  T weight;        // of one entry in the mean loss
  double divisor;  // from a sum of entries to a sum of rows' losses
  Score* scores;
  Guard guard;
};

template <class T>
__device__ __forceinline__ void store_gradient(const Job<T>& job, const Share<T>& share, int p,
                                               Pack<T> gradient, const Pack<T>& predictions) {
  for (T& value : gradient.at) value *= job.weight;
  if (job.activation != Activation::linear) {
    with_activation(job.activation, [&](auto formula) {
      for (int k = 0; k < kPackSize<T>; ++k) gradient.at[k] *= formula.slope(predictions.at[k]);
    });
  }
  share.store(job.gradient + share.row * job.layout.cols, p, gradient);
}

template <class T>
__device__ __forceinline__ Index first_largest(const Share<T>& share, const T* row) {
  const auto read = [&](int p) { return share.load(row, p, -T(INFINITY)); };
  return row_find(share, read, row_largest(share, read));
}

// Whether accuracy counts the row, given the first column that holds its largest prediction.
template <class T>
__device__ __forceinline__ bool is_correct(const Job<T>& job, const Share<T>& share, Index chosen) {
  const Index row = share.row, cols = job.layout.cols;
  if (cols == 1) {
    return math::same_side(job.predictions[row],
                           job.labels ? T(job.labels[row]) : job.targets[row]);
  }
  return chosen == (job.labels ? job.labels[row] : first_largest(share, job.targets + row * cols));
}

template <class T>
__device__ __forceinline__ void report(const Job<T>& job, const Score& mine) {
  if (!job.scores) return;
  const Score total = block_total(mine);
  if (threadIdx.x != 0) return;
  job.scores[blockIdx.x] = {total.loss / job.divisor, total.correct};
  const Guard& guard = job.guard;
  if (!guard.skip) return;
  const int failed = *guard.bad_features | (guard.earlier_skip ? *guard.earlier_skip : 0);
  if (failed || !is_finite(total.loss)) atomicMax(guard.skip, 1);
}

// A row's targets for cross-entropy. `read` returns false where it leaves the pack all zero.
template <class T>
struct Label {
  const Share<T>& share;
  Index label;

  __device__ Label(const Job<T>& job, const Share<T>& of) : share(of), label(job.labels[of.row]) {}
  __device__ T total() const { return 1; }
  __device__ bool read(int p, Pack<T>& pack) const {
    const Index ahead = label - share.column(p);
    if (ahead < 0 || ahead >= kPackSize<T> * share.step) return false;
    for (int k = 0; k < kPackSize<T>; ++k) pack.at[k] = int(ahead) == k * share.step;
    return true;
  }
};

template <class T>
struct Distribution {
  const Share<T>& share;
  CachedRow<T> values;

  __device__ Distribution(const Job<T>& job, const Share<T>& of)
      : share(of), values(job.layout, of, job.targets, 0, 1) {}
  __device__ T total() const {
    return row_sum(share, [&](int p) { return values[p]; });
  }
  __device__ bool read(int p, Pack<T>& pack) const {
    pack = values[p];
    return true;
  }
};

template <class T, class Targets>
__global__ void __launch_bounds__(kMaxTeam)
    cross_entropy_kernel(const __grid_constant__ Job<T> job) {
  using Formula = math::CrossEntropy;
  await_earlier_kernels();
  Score mine{};
  for_each_row<T>(job.layout, [&](const Share<T>& share) {
    const Targets targets(job, share);
    const Logits<T> logits(job.layout, share, job.predictions);
    if (job.objective.accuracy) {
      const Index chosen = row_find(share, [&](int p) { return logits.values[p]; }, logits.largest);
      mine.correct += is_correct(job, share, chosen) && share.leads();
    }
    const T target_total = targets.total();
    if (share.cols == 0) return;
    const T log_total = math::log(logits.total), scale = T(1) / logits.total;
    for (int p = 0; p < share.packs; ++p) {
      const Pack<T> values = logits.values[p];
      Pack<T> target = {};
      if (targets.read(p, target)) {
        T loss = 0;
        for (int k = 0; k < kPackSize<T>; ++k) {
          loss += Formula::value(values.at[k] - logits.largest, log_total, target.at[k]);
        }
        mine.loss += loss;
      }
      if (!job.gradient) continue;
      Pack<T> gradient = logits.scaled_exp(values, scale);
      for (int k = 0; k < kPackSize<T>; ++k) {
        gradient.at[k] = Formula::gradient(gradient.at[k], target.at[k], target_total);
      }
      store_gradient(job, share, p, gradient, values);
    }
  });
  report(job, mine);
}

// The last row may be short: see score_as().
template <class T>
__global__ void __launch_bounds__(kMaxTeam) elementwise_kernel(const __grid_constant__ Job<T> job) {
  await_earlier_kernels();
  Score mine{};
  for_each_row<T>(job.layout, [&](Share<T> share) {
    const Index start = share.row * job.layout.cols;
    share.cols = least(share.cols, job.size - start);
    if (job.objective.accuracy) {
      const Index chosen = first_largest(share, job.predictions + start);
      mine.correct += is_correct(job, share, chosen) && share.leads();
    }
    for (int p = 0; p < share.packs; ++p) {
      const Pack<T> values = share.load(job.predictions + start, p);
      const Pack<T> target = share.load(job.targets + start, p);
      const int count = share.count(p);
      Pack<T> gradient = {};
      T loss = 0;
      with_elementwise_loss(job.objective.loss, [&](auto formula) {
        for (int k = 0; k < kPackSize<T>; ++k) {
          if (k < count) loss += formula.value(values.at[k], target.at[k]);
          gradient.at[k] = formula.gradient(values.at[k], target.at[k]);
        }
      });
      mine.loss += loss;
      if (job.gradient) store_gradient(job, share, p, gradient, values);
    }
  });
  report(job, mine);
}

template <class T>
__global__ void __launch_bounds__(kTotalThreads)
    mean_kernel(const Score* scores, Index count, Index rows, T* mean) {
  await_earlier_kernels();
  const Score total = total_of(scores, count);
  if (threadIdx.x == 0) *mean = T(total.loss / double(rows));
}

template <class T>
Index score_as(const Stream& stream, const Scoring& s) {
  Index rows = s.predictions.rows, cols = s.predictions.cols;
  const bool labelled = s.targets.dtype == DType::int64;
  const bool elementwise = s.objective.loss != Loss::cross_entropy;
  const double divisor = elementwise ? double(cols) : 1;
  Job<T> job{.objective = s.objective,
             .predictions = data_of<T>(s.predictions),
             .labels = labelled ? data_of<Index>(s.targets) : nullptr,
             .targets = labelled ? nullptr : data_of<T>(s.targets),
             .gradient = data_of<T>(s.gradient),
             .activation = s.activation,
             .size = rows * cols,
             .weight = T(1 / (divisor * double(rows))),
             .divisor = divisor,
             .scores = s.scores,
             .guard = s.guard};
  const auto run = [&](void (*kernel)(Job<T>), int cached_rows) {
    const RowLaunch planned = plan_rows<T>(stream.card, rows, cols, cached_rows);
    job.layout = planned.layout;
    launch(stream, kernel, planned.launch, job);
    return Index(planned.launch.grid.x);
  };
  if (elementwise) {
    // Only accuracy cares where a row ends. Without it, the entries are cut into rows that suit.
    if (!s.objective.accuracy) {
      cols = kFlatRow;
      rows = ceil_div(job.size, cols);
    }
    return run(elementwise_kernel<T>, 0);
  }
  if (labelled) return run(cross_entropy_kernel<T, Label<T>>, 1);
  return run(cross_entropy_kernel<T, Distribution<T>>, 2);
}

}  // namespace

Index most_scores(const Card& card, Index rows, Index cols) {
  return least(rows * ceil_div(cols, kFlatRow), most_row_blocks(card));
}

Index score(const Stream& stream, const Scoring& scoring) {
  return with_float(scoring.predictions.dtype,
                    [&]<class T>(T) { return score_as<T>(stream, scoring); });
}

void write_mean_loss(const Stream& stream, const Score* scores, Index count, Index rows,
                     const Tensor& mean) {
  with_float(mean.dtype, [&]<class T>(T) {
    launch(stream, mean_kernel<T>, {.grid = 1, .block = kTotalThreads, .overlap = true}, scores,
           count, rows, data_of<T>(mean));
  });
}

}  // namespace fastnn::cuda
