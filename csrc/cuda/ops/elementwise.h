// Operations on each number by itself. Tensors are contiguous and share one float dtype, and `out`
// may be exactly one of the inputs.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// Adding minus zero changes nothing, not even the sign of a zero.
constexpr double kNoOffset = -0.0;

// out = activation(x * scale + offset)
void activate(const Stream& stream, Activation activation, const Tensor& x, double scale,
              double offset, const Tensor& out);

// out = gradient * the slope of `activation` at its input x
void activation_gradient(const Stream& stream, Activation activation, const Tensor& x,
                         const Tensor& gradient, const Tensor& out);

// out = gradient * scale * the slope of `activation` at its output y. It is not a curve.
void apply_slope(const Stream& stream, Activation activation, const Tensor& y,
                 const Tensor& gradient, double scale, const Tensor& out);

// `bias` is one row, or one number.
void add_bias(const Stream& stream, const Tensor& x, const Tensor& bias, const Tensor& out);

}  // namespace fastnn::cuda
