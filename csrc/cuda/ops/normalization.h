// The stages that scale columns and rows. Tensors are contiguous, not empty, and of one shape.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// A normalize stage. With `gradient`, gives the gradient at x. Without it, gives the value, and
// sets `*bad_features` (in device memory) to 1 if that is not finite.
void normalize(const Stream& stream, const Stage& stage, const Tensor& x, const Tensor& gradient,
               const Tensor& out, int* bad_features);

// out = x * scales + offsets, each of which is one row. `offsets` may be null.
void scale_columns(const Stream& stream, const Tensor& x, const void* scales, const void* offsets,
                   const Tensor& out);

// Gives each row a mean of 0 and a variance of nearly 1.
void standardize(const Stream& stream, double epsilon, const Tensor& x, const Tensor& out);

// Its gradient at x, times the slope of `activation`, of which x is the output.
void standardize_slope(const Stream& stream, double epsilon, Activation activation, const Tensor& x,
                       const Tensor& gradient, const Tensor& out);

}  // namespace fastnn::cuda
