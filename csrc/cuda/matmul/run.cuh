// Neighbouring numbers that move in one access, and the operands that they come from.
#pragma once

#include <type_traits>

#include "cuda/matmul/matmul.h"
#include "cuda/ptx.cuh"

namespace fastnn::cuda {

template <class T, int kWidth>
struct alignas(kWidth * sizeof(T) < 16 ? kWidth * sizeof(T) : 16) Run {
  T at[kWidth];

  static FASTNN_DEVICE Run load(const T* from) { return *reinterpret_cast<const Run*>(from); }
  FASTNN_DEVICE void store(T* to) const { *reinterpret_cast<Run*>(to) = *this; }

  FASTNN_DEVICE Run& operator+=(const Run& other) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) at[i] += other.at[i];
    return *this;
  }
};

template <class T>
using Quad = Run<T, 4>;

inline bool aligned16(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

// Either side of a product, as lines (the rows of a, or the columns of b) that run along the depth.
template <class T>
struct Operand {
  const T* data;
  Index lines, line_stride, depth_stride;
  bool deep;     // neighbours in memory are along the depth, rather than across the lines
  bool aligned;  // and they are adjacent, in rows that start at multiples of 16 bytes

  FASTNN_INLINE const T* at(Index line, Index depth) const {
    return data + line * line_stride + depth * depth_stride;
  }
};

// From a, or from b's transpose.
template <class T>
Operand<T> as_operand(const Tensor& x) {
  const auto distance = [](Index stride) { return stride < 0 ? -stride : stride; };
  const bool deep =
      x.rows == 1 || x.cols == 1 ? x.cols > 1 : distance(x.col_stride) <= distance(x.row_stride);
  // A stride that is never taken must not spoil the alignment.
  const Index line_stride = x.rows > 1 ? x.row_stride : 0;
  const Index depth_stride = x.cols > 1 ? x.col_stride : 0;
  const bool aligned = aligned16(x.data) && (deep ? depth_stride : line_stride) == 1 &&
                       (deep ? line_stride : depth_stride) * Index(sizeof(T)) % 16 == 0;
  return {static_cast<const T*>(x.data), x.rows, line_stride, depth_stride, deep, aligned};
}

// Calls `use` with the operands' layouts as constants.
template <class Use>
FASTNN_DEVICE void with_layouts(bool deep_a, bool deep_b, Use&& use) {
  if (deep_a) {
    deep_b ? use(std::true_type{}, std::true_type{}) : use(std::true_type{}, std::false_type{});
  } else {
    deep_b ? use(std::false_type{}, std::true_type{}) : use(std::false_type{}, std::false_type{});
  }
}

}  // namespace fastnn::cuda
