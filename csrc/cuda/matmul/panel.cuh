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

 public:
  FASTNN_DEVICE Panel(const Operand<T>& operand, Index line, Index depth)
      : operand_(operand),
        corner_(operand.at(line, depth)),
        lines_(int(least(operand.lines - line, kLines))) {}

  // Starts to copy the next kDepth of the operand, of which `depth` exist. The rest become zeros.
  FASTNN_DEVICE void fetch(T* panel, int depth) {
    constexpr int kWidest = 16 / sizeof(T);
    const int rows = kDeep ? lines_ : depth, cols = kDeep ? depth : lines_;
    if (!operand_.aligned) {
      copy<1, 1>(panel, rows, cols, kDeep ? operand_.depth_stride : operand_.line_stride);
    } else if (rows == kRows && cols == kCols) {
      copy<kWidest, kRows>(panel, kRows, kCols, 1);
    } else {
      copy<kWidest, 1>(panel, rows, cols, 1);
    }
    corner_ += kDepth * operand_.depth_stride;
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
  template <int kWidth, int kUnroll>
  FASTNN_DEVICE void copy(T* panel, int rows, int cols, Index col_stride) const {
    constexpr int kAcross = kCols / kWidth, kDown = kThreads / kAcross;
    static_assert(kThreads % kAcross == 0 && kRows % kDown == 0);
    const Index row_stride = kDeep ? operand_.line_stride : operand_.depth_stride;
    const int row = threadIdx.x / kAcross, col = threadIdx.x % kAcross * kWidth;
    const int bytes = max(0, min(cols - col, kWidth)) * int(sizeof(T));
    const T* from = corner_ + row * row_stride + col * col_stride;
#pragma unroll kUnroll
    for (int down = 0; down < kRows; down += kDown, from += kDown * row_stride) {
      // Whole groups of four rows move every thread by the same amount.
      const int to = kDown % 4 ? padded<kCols, kGap>(row + down, col)
                               : padded<kCols, kGap>(row, col) + padded<kCols, kGap>(down, 0);
      const bool inside = rows == kRows || row + down < rows;
      ptx::copy_async<kWidth * sizeof(T)>(panel + to, from, inside ? bytes : 0);
    }
  }

  const Operand<T>& operand_;
  const T* corner_;
  int lines_;
};

}  // namespace fastnn::cuda
