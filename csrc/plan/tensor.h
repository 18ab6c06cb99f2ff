// A borrowed matrix in the memory of the back end that receives it.
#pragma once

#include "math/scalar.h"

namespace fastnn {

enum class DType { float32, float64, uint8, int64 };

// How a float32 product may round its operands. It is a permission: the CPU always uses `full`.
enum class Precision { full, tf32, bf16 };

// Strides count elements. `data` is aligned to one element and no more, and is null where an
// optional tensor is absent. A vector is one row. Either size may be zero.
//
// "Contiguous" means col_stride == 1 and row_stride == cols.
struct Tensor {
  void* data;
  DType dtype;
  Index rows, cols;
  Index row_stride, col_stride;
};

}  // namespace fastnn
