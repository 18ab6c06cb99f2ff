// The sum of each column of a contiguous matrix.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// Allocates from `context` when the matrix is tall.
void column_sums(const Context& context, const Stream& stream, const Tensor& x, const Tensor& out);

}  // namespace fastnn::cuda
