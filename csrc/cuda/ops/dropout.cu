#include "cuda/ops/dropout.h"

#include "cuda/ops/rows.cuh"

namespace fastnn::cuda {
namespace {

template <class T>
struct Job {
  RowLayout layout;
  Noise noise;
  int stream;
  std::uint32_t threshold;
  T scale;
  Activation activation;
  const T *x, *activated;
  T* out;
};

template <class P, class T = typename P::Number>
__global__ void __launch_bounds__(kLargestBlock) drop_kernel(const __grid_constant__ Job<T> job) {
  await_earlier_kernels();
  const std::uint64_t noise = job.noise.seed + (job.noise.steps ? *job.noise.steps : 0);
  for_each_row<P>(job.layout, [&](const Share<P>& share) {
    const math::DropoutRow mask(noise, job.stream, job.noise.first_row + share.row);
    const auto read = [&](int p) { return share.load(job.x, p); };
    share.scan(read, [&](int p, P pack) {
      const auto first = std::uint32_t(share.column(p));
      for (int k = 0; k < P::kSize; ++k) {
        pack.at[k] *= mask.draw(first + k) >= job.threshold ? job.scale : T(0);
      }
      if (job.activation != Activation::linear) {
        pack = times_slope(pack, job.activation, share.load(job.activated, p));
      }
      share.store(job.out, p, pack);
    });
  });
}

}  // namespace

void drop(const Stream& stream, const Stage& stage, const Noise& noise, const Tensor& x,
          Activation activation, const Tensor& activated, const Tensor& out) {
  with_pack(x.dtype, x.cols, [&]<class P>(P) {
    using T = typename P::Number;
    const RowLaunch rows =
        plan_rows<P>(stream.card, x.rows, x.cols, 0, {x.data, activated.data, out.data});
    launch(stream, drop_kernel<P>, rows.launch,
           {rows.layout, noise, stage.stream, math::dropout_threshold(stage.rate),
            T(1 / (1 - stage.rate)), activation, data_of<T>(x), data_of<T>(activated),
            data_of<T>(out)});
  });
}

}  // namespace fastnn::cuda
