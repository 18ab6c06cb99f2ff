#include "cuda/ops/loss.h"

#include "cuda/ops/loss.cuh"
#include "cuda/ops/score.cuh"

namespace fastnn::cuda {
namespace {

// Only accuracy and weights care where a row ends. Without them, an element-wise loss cuts rows of
// this length.
constexpr Index kFlatRow = 1024;

// `Targets` is void for an element-wise loss.
template <bool kPlain, class P, class Targets, class T = typename P::Number>
__global__ void __launch_bounds__(kLargestBlock)
    loss_kernel(const __grid_constant__ LossJob<T> job) {
  await_earlier_kernels();
  Score mine{};
  for_each_row<P>(job.layout, [&](const Share<P>& share) {
    if constexpr (std::is_void_v<Targets>) {
      elementwise_row<kPlain>(job, share, mine);
    } else {
      cross_entropy_row<kPlain, Targets>(job, share, mine);
    }
  });
  if (job.scores) report<kPlain>(job, mine, int(blockDim.x), has_failed(job.guard));
}

template <class T>
__global__ void __launch_bounds__(kTotalThreads)
    mean_kernel(const Score* scores, Index count, Index rows, T* mean) {
  await_earlier_kernels();
  const Score total = total_of(scores, count);
  if (threadIdx.x == 0) *mean = T(total.loss / double(rows));
}

template <bool kPlain, class P>
Index score_rows(const Stream& stream, const Scoring& s, Index rows, Index cols) {
  const bool labelled = s.targets.dtype == DType::int64;
  const bool elementwise = s.objective.loss != Loss::cross_entropy;
  const bool one_pass =
      elementwise || (labelled && !s.gradient.data && !s.objective.accuracy && !s.objective.errors);
  const int cached_rows = one_pass ? 0 : labelled ? 1 : 2;
  const RowLaunch planned =
      plan_rows<P>(stream.card, rows, cols, cached_rows,
                   {s.predictions.data, labelled ? nullptr : s.targets.data, s.gradient.data});
  const auto kernel = elementwise ? loss_kernel<kPlain, P, void>
                      : labelled  ? loss_kernel<kPlain, P, Label<P>>
                                  : loss_kernel<kPlain, P, Distribution<P>>;
  launch(stream, kernel, planned.launch, loss_job<typename P::Number>(s, planned.layout));
  return planned.launch.grid.x;
}

}  // namespace

Index most_scores(const Card& card, Index rows, Index cols) {
  return least(rows * ceil_div(cols, kFlatRow), most_row_blocks(card));
}

Index score(const Stream& stream, const Scoring& scoring) {
  const Tensor& x = scoring.predictions;
  const bool flat = scoring.objective.loss != Loss::cross_entropy && !scoring.objective.accuracy &&
                    !scoring.weights;
  const Index cols = flat ? kFlatRow : x.cols;
  return with_pack(x.dtype, flat ? size_of(x) : cols, [&]<class P>(P) {
    const auto run =
        is_plain(scoring.objective, scoring.weights) ? score_rows<true, P> : score_rows<false, P>;
    return run(stream, scoring, ceil_div(size_of(x), cols), cols);
  });
}

void write_mean_loss(const Stream& stream, const Score* scores, Index count, Index rows,
                     const Tensor& mean) {
  with_float(mean.dtype, [&]<class T>(T) {
    launch(stream, mean_kernel<T>, {.grid = 1, .block = kTotalThreads, .overlap = true}, scores,
           count, rows, data_of<T>(mean));
  });
}

}  // namespace fastnn::cuda
