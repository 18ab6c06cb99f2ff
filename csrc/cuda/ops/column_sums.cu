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
template <class T, bool kProducts>
__global__ void __launch_bounds__(kThreads)
    sum_kernel(const T* x, const T* factors, Index rows, Index cols, Index slab_rows, T* sums) {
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
      if constexpr (kProducts) {
        const Pack<T> factor = load_pack(factors + row * cols + col, row < end ? cols - col : 0);
        for (int k = 0; k < kSize; ++k) packs[r].at[k] *= factor.at[k];
      }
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

struct Cut {
  dim3 block;
  Index strips, slabs;
};

Cut cut_up(const Card& card, const Tensor& x) {
  const Index packs = ceil_div(x.cols * item_bytes(x.dtype), 16);
  unsigned across = 1;
  while (across < 16 && across < packs) across *= 2;
  const dim3 block(across, kThreads / across);
  const Index strips = ceil_div(packs, across);
  // Slabs fill the card, but each thread keeps at least 16 rows.
  return {block, strips, least(16 * card.multiprocessors / strips, x.rows / (16 * block.y))};
}

template <class T>
void sum_columns(const Stream& stream, const Tensor& x, const T* factors, T* out, T* partial) {
  const Cut cut = cut_up(stream.card, x);
  const auto sum = [&](const T* matrix, const T* by, Index rows, Index slabs, T* sums) {
    launch(stream, by ? sum_kernel<T, true> : sum_kernel<T, false>,
           {.grid = {unsigned(cut.strips), unsigned(slabs)}, .block = cut.block, .overlap = true},
           matrix, by, rows, x.cols, ceil_div(rows, slabs), sums);
  };
  if (cut.slabs <= 1) return sum(data_of<T>(x), factors, x.rows, 1, out);
  sum(data_of<T>(x), factors, x.rows, cut.slabs, partial);
  sum(partial, nullptr, cut.slabs, 1, out);
}

}  // namespace

std::size_t column_sums_workspace(const Card& card, const Tensor& x) {
  const Index slabs = cut_up(card, x).slabs;
  return slabs > 1 ? std::size_t(slabs * x.cols * item_bytes(x.dtype)) : 0;
}

void column_sums(const Stream& stream, const Tensor& x, const Tensor& factors, const Tensor& out,
                 void* workspace) {
  with_float(x.dtype, [&]<class T>(T) {
    sum_columns(stream, x, data_of<T>(factors), data_of<T>(out), static_cast<T*>(workspace));
  });
}

void column_sums(const Context& context, const Stream& stream, const Tensor& x, const Tensor& out) {
  if (x.cols == 0) return;
  const auto bytes = Index(column_sums_workspace(stream.card, x));
  column_sums(stream, x, {}, out,
              allocate(context, [&](Arena& arena) { return arena.take<char>(bytes); }));
}

}  // namespace fastnn::cuda
