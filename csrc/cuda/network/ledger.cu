#include "cuda/network/ledger.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/score.cuh"

namespace fastnn::cuda {
namespace {

__device__ __forceinline__ void add_to(Tally* tally, const Score* scores, Index count) {
  const Score total = total_of(scores, count);
  if (threadIdx.x == 0) tally->scores += total;
}

__global__ void __launch_bounds__(kTotalThreads)
    add_kernel(Tally* tally, const Score* scores, Index count) {
  await_earlier_kernels();
  add_to(tally, scores, count);
}

template <class T>
__global__ void __launch_bounds__(kTotalThreads)
    turn_kernel(Ledger<T>* ledger, Optimizer optimizer, Index batch_size, Index steps, Index rows,
                const Score* scores, Index count) {
  await_earlier_kernels();
  const int step = int(threadIdx.x);
  Tally& tally = ledger->tally;
  const Index position = ledger->position + rows, steps_before = position / batch_size;
  // A step passes its `skip` on to the next, so exactly one is the first to fail.
  const bool first_to_fail = step < kMaxGroup && ledger->steps[step].skip &&
                             (step == 0 || !ledger->steps[step - 1].skip) && !tally.bad_features &&
                             !tally.diverged;
  __syncthreads();
  if (first_to_fail) {
    (ledger->bad_features[step] ? tally.bad_features : tally.diverged) = 1;
    ledger->steps[0].skip = 1;
  }
  if (step == 0) {
    ledger->position = position;
    ledger->steps_before = steps_before;
  }
  // A schedule has no entries beyond the last step.
  if (step < kMaxGroup && steps_before + step < steps) {
    ledger->steps[step].coefficients = math::coefficients<T>(optimizer, steps_before + step);
  }
  add_to(&tally, scores, count);
}

constexpr Launch kOneBlock{.grid = 1, .block = kTotalThreads, .overlap = true};

}  // namespace

template <class T>
void turn_page(const Stream& stream, Ledger<T>* ledger, const Training& training, Index steps,
               Index rows, const Score* scores, Index count) {
  launch(stream, turn_kernel<T>, kOneBlock, ledger, training.optimizer, training.batch_size, steps,
         rows, scores, count);
}

template void turn_page(const Stream&, Ledger<float>*, const Training&, Index, Index, const Score*,
                        Index);
template void turn_page(const Stream&, Ledger<double>*, const Training&, Index, Index, const Score*,
                        Index);

void add_scores(const Stream& stream, Tally* tally, const Score* scores, Index count) {
  launch(stream, add_kernel, kOneBlock, tally, scores, count);
}

Outcome read_outcome(const Stream& stream, const Tally* tally, bool interrupted) {
  Tally copy{};
  download(stream, &copy, tally, sizeof copy);
  return to_outcome(copy, interrupted);
}

}  // namespace fastnn::cuda
