// One operand's share of a pipeline stage: how it enters shared memory, and how threads read it.
#pragma once

#include "cuda/matmul/run.cuh"

namespace fastnn::cuda {

// Threads read and write shared memory in squares of 4 x 4 numbers, a row of a square in each
// access. A gap after every fourth row moves neighbouring squares onto different banks.
template <int kCols, int kGap>
FASTNN_DEVICE int padded(unsigned row, int col) {
  return row * kCols + row / 4 * kGap + col;
}

// kLines x kDepth numbers, kept the way round that they lie in global memory. kDeepGap is the gap
// when the depth is the contiguous dimension.
template <class T, int kLines, int kDepth, int kDeepGap, bool kDeep, int kThreads>
class Panel {
  static constexpr int kRows = kDeep ? kLines : kDepth, kCols = kDeep ? kDepth : kLines;
  static constexpr int kGap = kDeep ? kDeepGap : 8;
  static constexpr int kWidest = 16 / sizeof(T);

 public:
  FASTNN_DEVICE Panel(const Operand<T>& operand, Index line, Index depth, T* first_stage)
      : operand_(operand),
        lines_(int(least(operand.lines - line, kLines))),
        row_(operand.aligned ? threadIdx.x / (kCols / kWidest) : threadIdx.x / kCols),
        col_(threadIdx.x * (operand.aligned ? kWidest : 1) % kCols),
        from_(operand.at(line + (kDeep ? row_ : col_), depth + (kDeep ? col_ : row_))),
        to_(ptx::shared_address(first_stage + padded<kCols, kGap>(row_, col_))) {}

  // Starts to copy the next kDepth of the operand, of which `depth` exist. The rest become zeros.
  // The copy after this one will land `onward` numbers further on.
  FASTNN_DEVICE void fetch(int depth, int onward) {
    const int rows = kDeep ? lines_ : depth, cols = kDeep ? depth : lines_;
    if (!operand_.aligned) {
      copy<1, false>(rows, cols);
    } else if (rows == kRows && cols == kCols) {
      copy<kWidest, true>(rows, cols);
    } else {
      copy<kWidest, false>(rows, cols);
    }
    from_ += kDepth * operand_.depth_stride;
    to_ += onward * int(sizeof(T));
  }

  static FASTNN_DEVICE int offset(int line, int depth) {
    return kDeep ? padded<kCols, kGap>(line, depth) : padded<kCols, kGap>(depth, line);
  }

  // square[i][j] is at line i and depth j from `corner`, whose own are multiples of 4.
  static FASTNN_DEVICE void read(const T* corner, T (&square)[4][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto row = Quad<T>::load(corner + i * kCols);
#pragma unroll
      for (int j = 0; j < 4; ++j) (kDeep ? square[i][j] : square[j][i]) = row.at[j];
    }
  }

 private:
  template <int kWidth, bool kWhole>
  FASTNN_DEVICE void copy(int rows, int cols) const {
    constexpr int kDown = kThreads * kWidth / kCols, kUnroll = kWhole ? kRows : 4;
    static_assert(kThreads * kWidth % kCols == 0 && kRows % kDown == 0);
    const Index stride = kDown * (kDeep ? operand_.line_stride : operand_.depth_stride);
    const int count = kWhole ? kWidth : max(0, min(cols - col_, kWidth));
    const T* from = from_;
#pragma unroll kUnroll
    for (int down = 0; down < kRows; down += kDown, from += stride) {
      // kDown is a power of two, so adding row_ carries nothing into the count of gaps.
      ptx::copy_async<kWidth * sizeof(T)>(to_ + padded<kCols, kGap>(down, 0) * sizeof(T), from,
                                          kWhole || row_ + down < rows ? count * sizeof(T) : 0);
    }
  }

  const Operand<T>& operand_;
  int lines_;
  // This thread's first copy of each stage.
  int row_, col_;
  const T* from_;
  std::uint32_t to_;
};

}  // namespace fastnn::cuda
