// Stages that reduce over each row. Matrices have rows of stride 1, an output may be an input, and
// `scratch` holds line_scratch(cols) numbers.
#pragma once

#include "cpu/kernels/functions.h"
#include "cpu/kernels/lines.h"

namespace fastnn::cpu::FASTNN_BUILD {

// With `gradient`, these two give the gradient at the input `x`.
void softmax(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
             Real* scratch);
void standardize(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
                 Real epsilon);

// The gradient at softmax's input, from its output `y`.
void softmax_gradient(const Matrix& y, const Matrix& gradient, const Matrix& out, Index rows,
                      Index cols);

// Keeps exp(x - largest) in `powers`, which are padded, and returns each row's sum of them.
template <class Line>
FASTNN_INLINE Vec exponentiate(const Line& line, const RowSet& x, Vec largest,
                               const RowSet& powers) {
  return line.sum([&](auto at) FASTNN_LAMBDA {
    const Vec power = exp(at.load(x) - at.own(largest));
    at.whole().store(powers, power);
    return power;
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
