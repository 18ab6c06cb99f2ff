// A view of a matrix, and copying between layouts.
#pragma once

#include "cpu/kernels/vector.h"
#include "plan/tensor.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The register tile of a product. Two FMA units of latency 4 or 5 need ten independent sums. This
// has 12 or 24, and leaves registers for one row of B and one number of A.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kStrip = kTileVectors * kLanes;  // the tile's columns

// About the size of L2.
constexpr Index kCoreCacheBytes = 1 << 20;

struct Matrix {
  Real* data = nullptr;
  Index row = 0, col = 1;  // strides
  // Along the axis of stride 1, every run of kStrip numbers starts this much further on. This lets
  // each strip of columns be contiguous.
  Index jump = 0;
  // Along that axis, the memory up to the next whole vector may be read and overwritten.
  bool padded = false;

  FASTNN_INLINE Real* at(Index i, Index j) const {
    return data + i * row + j * col + Index(std::uint64_t(col == 1 ? j : i) / kStrip) * jump;
  }

  // The part from (i, j) on, which must start a strip if there are jumps.
  FASTNN_INLINE Matrix from(Index i, Index j = 0) const {
    return {data ? at(i, j) : nullptr, row, col, jump, padded};
  }

  FASTNN_INLINE Matrix transposed() const { return {data, col, row, jump, padded}; }
  FASTNN_INLINE explicit operator bool() const { return data; }
};

FASTNN_INLINE Matrix view(const Tensor& t) {
  return {static_cast<Real*>(t.data), t.row_stride, t.col_stride};
}

// Rows that lie a multiple of 512 bytes apart crowd into a few cache sets.
FASTNN_INLINE constexpr bool crowds_cache(Index stride) { return stride % (8 * kLineLength) == 0; }

// The row stride for working memory of this width.
FASTNN_INLINE constexpr Index padded_stride(Index cols) {
  const Index stride = round_up(cols, kLanes);
  return stride + (crowds_cache(stride) ? kLineLength : 0);
}

// `to` has stride 1 along one axis. If it is padded, the padding becomes zero.
void copy(const Matrix& to, const Matrix& from, Index rows, Index cols);

}  // namespace fastnn::cpu::FASTNN_BUILD
