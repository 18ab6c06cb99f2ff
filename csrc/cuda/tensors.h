// Small helpers for the host's side of a kernel.
#pragma once

#include "plan/tensor.h"

namespace fastnn::cuda {

// Calls `use` with a zero of the type that `dtype` names, which is float32 or float64.
template <class Use>
auto with_float(DType dtype, Use&& use) {
  return dtype == DType::float64 ? use(0.0) : use(0.0f);
}

template <class T>
T* data_of(const Tensor& x) {
  return static_cast<T*>(x.data);
}

inline Index size_of(const Tensor& x) { return x.rows * x.cols; }

inline Index item_bytes(DType dtype) {
  return dtype == DType::uint8 ? 1 : dtype == DType::float32 ? 4 : 8;
}

inline Tensor contiguous(void* data, DType dtype, Index rows, Index cols) {
  return {data, dtype, rows, cols, cols, 1};
}

inline Tensor slice_rows(const Tensor& x, Index first, Index count) {
  Tensor slice = x;
  if (x.data) slice.data = static_cast<char*>(x.data) + first * x.row_stride * item_bytes(x.dtype);
  slice.rows = count;
  return slice;
}

}  // namespace fastnn::cuda
