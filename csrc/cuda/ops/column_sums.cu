// A block sums one slab of rows for a strip of columns. Where there are several slabs, a second
// launch sums their results in the same way.
#include "cuda/ops/column_sums.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsInFlight = 4;

// threadIdx.x picks a pack of columns and threadIdx.y a row. `sums` has a row for each slab.
template <class T>
__global__ void __launch_bounds__(kThreads)
    sum_kernel(const T* x, Index rows, Index cols, Index slab_rows, T* sums) {
  await_earlier_kernels();
  constexpr int kSize = kPackSize<T>;
  const Index col = (Index(blockIdx.x) * blockDim.x + threadIdx.x) * kSize;
  const Index end = least(rows, (blockIdx.y + 1) * slab_rows);
  Pack<double, kSize> total = {};
  for (Index row = blockIdx.y * slab_rows + threadIdx.y; row < end;) {
    Pack<T> packs[kRowsInFlight];
#pragma unroll
    for (int r = 0; r < kRowsInFlight; ++r, row += blockDim.y) {
      packs[r] = load_pack(x + row * cols + col, row < end ? cols - col : 0);
    }
#pragma unroll
    for (int k = 0; k < kSize; ++k) {
      T sum = 0;
      for (const Pack<T>& pack : packs) sum += pack.at[k];
      total.at[k] += sum;
    }
  }

  __shared__ Pack<double, kSize> totals[kThreads];
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned half = kThreads / 2; half >= blockDim.x; half /= 2) {
    if (thread >= half && thread < 2 * half) totals[thread] = total;
    __syncthreads();
    if (thread < half) {
      for (int k = 0; k < kSize; ++k) total.at[k] += totals[thread + half].at[k];
    }
  }
  if (threadIdx.y > 0) return;
  Pack<T> result;
  for (int k = 0; k < kSize; ++k) result.at[k] = T(total.at[k]);
  store_pack(sums + blockIdx.y * cols + col, cols - col, result);
}

template <class T>
void sum_columns(const Context& context, const Stream& stream, const Tensor& x, T* out) {
  const Index packs = ceil_div(x.cols, kPackSize<T>);
  unsigned across = 1;
  while (across < 16 && across < packs) across *= 2;
  const dim3 block(across, kThreads / across);
  const Index strips = ceil_div(packs, across);
  const auto sum = [&](const T* matrix, Index rows, Index slabs, T* sums) {
    launch(stream, sum_kernel<T>,
           {.grid = {unsigned(strips), unsigned(slabs)}, .block = block, .overlap = true}, matrix,
           rows, x.cols, ceil_div(rows, slabs), sums);
  };
  // Slabs fill the card, but each thread keeps at least 16 rows.
  const Index slabs = least(16 * stream.card.multiprocessors / strips, x.rows / (16 * block.y));
  if (slabs <= 1) return sum(data_of<T>(x), x.rows, 1, out);
  T* partial = allocate(context, [&](Arena& arena) { return arena.take<T>(slabs * x.cols); });
  sum(data_of<T>(x), x.rows, slabs, partial);
  sum(partial, slabs, 1, out);
}

}  // namespace

void column_sums(const Context& context, const Stream& stream, const Tensor& x, const Tensor& out) {
  if (x.cols == 0) return;
  with_float(x.dtype, [&]<class T>(T) { sum_columns(context, stream, x, data_of<T>(out)); });
}

}  // namespace fastnn::cuda
