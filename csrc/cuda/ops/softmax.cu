#include "cuda/ops/softmax.h"

#include "cuda/ops/rows.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

// Writes the row's gradient at the input, where `output(p)` gives a pack of the softmax.
template <class T, class Output>
__device__ __forceinline__ void pull_back(const RowLayout& layout, const Share<T>& share,
                                          Output&& output, const T* gradients, T* out) {
  const CachedRow<T> gradient(layout, share, gradients, 0, 1);
  const T projection = row_sum(share, [&](int p) {
    Pack<T> y = output(p);
    const Pack<T> g = gradient[p];
    for (int k = 0; k < kPackSize<T>; ++k) y.at[k] *= g.at[k];
    return y;
  });
  for (int p = 0; p < share.packs; ++p) {
    Pack<T> y = output(p);
    const Pack<T> g = gradient[p];
    for (int k = 0; k < kPackSize<T>; ++k) {
      y.at[k] = math::softmax_gradient(y.at[k], g.at[k], projection);
    }
    share.store(out + share.row * layout.cols, p, y);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxTeam)
    softmax_kernel(RowLayout layout, const T* x, const T* gradients, T* out) {
  await_earlier_kernels();
  for_each_row<T>(layout, [&](const Share<T>& share) {
    const Logits<T> logits(layout, share, x);
    const T scale = T(1) / logits.total;
    const auto output = [&](int p) { return logits.scaled_exp(logits.values[p], scale); };
    if (gradients) return pull_back(layout, share, output, gradients, out);
    for (int p = 0; p < share.packs; ++p) share.store(out + share.row * layout.cols, p, output(p));
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxTeam)
    slope_kernel(RowLayout layout, const T* y, const T* gradients, T* out) {
  await_earlier_kernels();
  for_each_row<T>(layout, [&](const Share<T>& share) {
    const CachedRow<T> outputs(layout, share, y, 0);
    pull_back(layout, share, [&](int p) { return outputs[p]; }, gradients, out);
  });
}

template <class T>
void run(const Stream& stream, void (*kernel)(RowLayout, const T*, const T*, T*), const Tensor& x,
         const Tensor& gradient, const Tensor& out) {
  if (size_of(x) == 0) return;
  const RowLaunch rows = plan_rows<T>(stream.card, x.rows, x.cols, gradient.data ? 2 : 1);
  launch(stream, kernel, rows.launch, rows.layout, data_of<T>(x), data_of<T>(gradient),
         data_of<T>(out));
}

}  // namespace

void softmax(const Stream& stream, const Tensor& x, const Tensor& gradient, const Tensor& out) {
  with_float(x.dtype, [&]<class T>(T) { run<T>(stream, softmax_kernel<T>, x, gradient, out); });
}

void softmax_slope(const Stream& stream, const Tensor& y, const Tensor& gradient,
                   const Tensor& out) {
  with_float(y.dtype, [&]<class T>(T) { run<T>(stream, slope_kernel<T>, y, gradient, out); });
}

}  // namespace fastnn::cuda
