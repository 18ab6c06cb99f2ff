// The arithmetic of one warp of the tiled kernel, on kRows x kCols sums.
//
// A step uses kStep of the depth. For it, each thread reads one 4 x 4 square from every 32 lines of
// a and every kColsPerSquare lines of b, at the place that the core names. The core alone knows
// which sums a thread holds, and visit() hands them over four neighbours at a time, by their
// distance from first_sum().
#pragma once

#include "cuda/matmul/run.cuh"

namespace fastnn::cuda {

// Where a thread's first squares lie within its warp's.
struct Place {
  int row, col, depth;
};

// Fused multiply-adds: a thread multiplies its own squares.
template <class T, int kRows, int kCols>
class FmaCore {
 public:
  static constexpr int kStep = 4, kColsPerSquare = 16;
  static constexpr int kDeepGap = 16 / sizeof(T), kSumsGap = 8;
  static constexpr int kDown = kRows / 32, kAcross = kCols / kColsPerSquare;

  // Lanes take a zigzag order, in which neighbours share a square and read it in one access.
  static FASTNN_DEVICE Place place(int lane) {
    return {lane / 2 % 8 * 4, (lane % 2 + lane / 16 * 2) * 4, 0};
  }

  FASTNN_DEVICE void step(const T (&a)[kDown][4][4], const T (&b)[kAcross][4][4]) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
#pragma unroll
      for (int i = 0; i < 4 * kDown; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * kAcross; ++j) {
          sums_[i][j / 4].at[j % 4] += a[i / 4][i % 4][k] * b[j / 4][j % 4][k];
        }
      }
    }
  }

  static FASTNN_DEVICE Place first_sum(int lane) { return place(lane); }

  template <class Visit>
  FASTNN_DEVICE void visit(Visit&& visit) const {
#pragma unroll
    for (int i = 0; i < 4 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        visit(i / 4 * 32 + i % 4, j * kColsPerSquare, sums_[i][j]);
      }
    }
  }

 private:
  Quad<T> sums_[4 * kDown][kAcross] = {};
};

// Tensor cores. An mma does not care which rows, columns and depths it is given, as long as its
// operands agree. So lane 4 * g + t offers lines 4 * g + i and depths 4 * t + j, which it can read
// in 16-byte accesses from either layout, and the order is put right in visit().
template <bool kBf16, int kRows, int kCols>
class MmaCore {
 public:
  static constexpr int kStep = 16, kColsPerSquare = 32;
  static constexpr int kDeepGap = 16, kSumsGap = 4;
  static constexpr int kDown = kRows / 32, kAcross = kCols / kColsPerSquare;

  static FASTNN_DEVICE Place place(int lane) { return {lane / 4 * 4, lane / 4 * 4, lane % 4 * 4}; }

  // Where registers allow, the products lag one step behind, so that they run while the next
  // squares arrive from shared memory.
  FASTNN_DEVICE void step(const float (&a)[kDown][4][4], const float (&b)[kAcross][4][4]) {
    if constexpr (kLags) multiply();
#pragma unroll
    for (int k = 0; k < kInstructions; ++k) {
#pragma unroll
      for (int i = 0; i < 2 * kDown * 4; ++i) {
        rows_[k][i / 4][i % 4] = round(a[i / 8][i / 4 % 2 * 2 + i % 2], 2 * k + i / 2 % 2);
      }
#pragma unroll
      for (int j = 0; j < 4 * kAcross * 2; ++j) {
        cols_[k][j / 2][j % 2] = round(b[j / 8][j / 2 % 4], 2 * k + j % 2);
      }
    }
    if constexpr (!kLags) multiply();
  }

  static FASTNN_DEVICE Place first_sum(int lane) { return {lane / 4 * 4, lane % 4 * 8, 0}; }

  template <class Visit>
  FASTNN_DEVICE void visit(Visit&& visit) {
    if constexpr (kLags) multiply();
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 4 * kAcross; j += 4) {
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          visit(i / 2 * 32 + i % 2 * 2 + c / 2, j * 8 + c % 2 * 4,
                Quad<float>{
                    {sums_[i][j][c], sums_[i][j + 1][c], sums_[i][j + 2][c], sums_[i][j + 3][c]}});
        }
      }
    }
  }

 private:
  static constexpr int kInstructions = kBf16 ? 1 : 2;  // that cover a step's depth
  static constexpr bool kLags = kRows * kCols <= 64 * 32;

  FASTNN_DEVICE void multiply() {
#pragma unroll
    for (int k = 0; k < kInstructions; ++k) {
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * kAcross; ++j) {
          kBf16 ? ptx::mma_bf16(sums_[i][j], rows_[k][i], cols_[k][j])
                : ptx::mma_tf32(sums_[i][j], rows_[k][i], cols_[k][j]);
        }
      }
    }
  }

  // One register's worth of a line's four values.
  static FASTNN_DEVICE std::uint32_t round(const float* values, int which) {
    if constexpr (kBf16) {
      return ptx::round_bf16(values[2 * which], values[2 * which + 1]);
    } else {
      // The mma cuts numbers off, so adding half of the last place rounds them. This keeps NaNs and
      // infinities, and compiles to fewer instructions than cvt.
      const float power = __uint_as_float(__float_as_uint(values[which]) & 0xff800000u);
      return __float_as_uint(fmaf(power, 0x1p-11f, values[which]));
    }
  }

  float sums_[2 * kDown][4 * kAcross][4] = {};
  std::uint32_t rows_[kInstructions][2 * kDown][4] = {}, cols_[kInstructions][4 * kAcross][2] = {};
};

}  // namespace fastnn::cuda
