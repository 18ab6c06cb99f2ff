#include "cuda/ops/softmax.h"

#include "cuda/ops/logits.cuh"

namespace fastnn::cuda {
namespace {

// Writes the row's gradient at the input, where `output(p)` gives a pack of the softmax.
template <class P, class T, class Output>
__device__ __forceinline__ void pull_back(const Share<P>& share, Output&& output,
                                          const T* gradients, T* out) {
  double sum = 0;
  const CachedRow<P> gradient(share, gradients, 1, [&](int p, P terms) {
    const P y = output(p);
    for (int k = 0; k < P::kSize; ++k) terms.at[k] *= y.at[k];
    sum += terms.combined(Add{});
  });
  const T projection = reduce(T(sum), share.team, Add{});
  for (int p = 0; p < share.packs; ++p) {
    P y = output(p);
    const P g = gradient[p];
    for (int k = 0; k < P::kSize; ++k) {
      y.at[k] = math::softmax_gradient(y.at[k], g.at[k], projection);
    }
    share.store(out, p, y);
  }
}

template <class P, class T = typename P::Number>
__global__ void __launch_bounds__(kLargestBlock)
    softmax_kernel(const __grid_constant__ RowLayout layout, const T* x, const T* gradients,
                   T* out) {
  await_earlier_kernels();
  for_each_row<P>(layout, [&](const Share<P>& share) {
    const Logits<P> logits(share, x);
    const T scale = T(1) / logits.total;
    const auto output = [&](int p) { return logits.scaled_exp(logits.values[p], scale); };
    if (gradients) return pull_back(share, output, gradients, out);
    for (int p = 0; p < share.packs; ++p) share.store(out, p, output(p));
  });
}

template <class P, class T = typename P::Number>
__global__ void __launch_bounds__(kLargestBlock)
    slope_kernel(const __grid_constant__ RowLayout layout, const T* y, const T* gradients, T* out) {
  await_earlier_kernels();
  for_each_row<P>(layout, [&](const Share<P>& share) {
    const CachedRow<P> outputs(share, y, 0, [](int, const P&) {});
    pull_back(share, [&](int p) { return outputs[p]; }, gradients, out);
  });
}

void run(const Stream& stream, bool from_output, const Tensor& x, const Tensor& gradient,
         const Tensor& out) {
  if (size_of(x) == 0) return;
  with_pack(x.dtype, x.cols, [&]<class P>(P) {
    using T = typename P::Number;
    const RowLaunch rows = plan_rows<P>(stream.card, x.rows, x.cols, gradient.data ? 2 : 1,
                                        {x.data, gradient.data, out.data});
    launch(stream, from_output ? slope_kernel<P> : softmax_kernel<P>, rows.launch, rows.layout,
           data_of<T>(x), data_of<T>(gradient), data_of<T>(out));
  });
}

}  // namespace

void softmax(const Stream& stream, const Tensor& x, const Tensor& gradient, const Tensor& out) {
  run(stream, false, x, gradient, out);
}

void softmax_slope(const Stream& stream, const Tensor& y, const Tensor& gradient,
                   const Tensor& out) {
  run(stream, true, y, gradient, out);
}

}  // namespace fastnn::cuda
