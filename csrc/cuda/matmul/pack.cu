#include "cuda/matmul/pack.cuh"

#include "cuda/kernel.cuh"

namespace fastnn::cuda {
namespace {

// Each thread moves 4 x 4 numbers and each warp 16 x 32, so that both the reads and the writes
// fill their sectors whether or not the matrix is transposed on the way.
constexpr int kThreads = 256, kRows = 32, kCols = 128;

FASTNN_DEVICE void load_square(const Operand<float>& from, Index row, Index col, Index cols,
                               Quad<float> (&square)[4]) {
  const bool whole = from.aligned && row + 4 <= from.lines && col + 4 <= cols;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (whole && from.deep) {
      square[i] = Quad<float>::load(from.at(row + i, col));
    } else if (whole) {
      const auto column = Quad<float>::load(from.at(row, col + i));
#pragma unroll
      for (int j = 0; j < 4; ++j) square[j].at[i] = column.at[j];
    } else {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        square[i].at[j] = row + i < from.lines && col + j < cols ? *from.at(row + i, col + j) : 0;
      }
    }
  }
}

template <int = 0>
__global__ void __launch_bounds__(kThreads) pack_kernel(Operand<float> from, Planes to) {
  await_earlier_kernels();
  if constexpr (ptx::kHasWgmma) {
    const unsigned across = unsigned(ceil_div(to.cols, kCols));
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Index row = Index(blockIdx.x / across) * kRows + warp / 4 * 16 + lane / 8 * 4;
    const Index col = Index(blockIdx.x % across) * kCols + warp % 4 * 32 + lane % 8 * 4;
    if (col >= to.cols) return;
    Quad<float> square[4];
    load_square(from, row, col, to.cols, square);
    const int count = int(least(to.rows - row, 4));
    if (to.format != Format::tf32) return store_rounded(to, row, col, 1, count, square);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) square[i].store(static_cast<float*>(to.data) + (row + i) * to.pitch + col);
    }
  }
}

}  // namespace

void pack(const Stream& stream, const Tensor& from, const Planes& to) {
  const Index blocks = ceil_div(to.rows, kRows) * ceil_div(to.cols, kCols);
  launch(stream, pack_kernel<>, {.grid = unsigned(blocks), .block = kThreads, .overlap = true},
         as_operand<float>(from), to);
}

}  // namespace fastnn::cuda
