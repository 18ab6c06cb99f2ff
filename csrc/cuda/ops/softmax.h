// Softmax over each row. Tensors are contiguous, and `out` may be exactly one of the inputs.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// With `gradient`, gives the gradient at x. Without it, gives the value.
void softmax(const Stream& stream, const Tensor& x, const Tensor& gradient, const Tensor& out);

// The gradient at the input, from the output y.
void softmax_slope(const Stream& stream, const Tensor& y, const Tensor& gradient,
                   const Tensor& out);

}  // namespace fastnn::cuda
