// Work on whole rows, other than products. Matrices have rows of stride 1, an output may be an
// input, and `scratch` holds line_scratch(cols) numbers.
#pragma once

#include "cpu/kernels/lines.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

// out = x * scale + offset
void rescale(const Matrix& x, Real scale, Real offset, const Matrix& out, Index rows, Index cols);

// The gradient at an activation's input `x`, over `count` contiguous numbers.
void activation_gradient(Activation activation, const Real* x, const Real* gradient, Real* out,
                         Index count);

bool all_finite(const Real* x, Index count);

// With `gradient`, gives the gradient at the input `x`.
void softmax(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
             Real* scratch);

// The gradient at softmax's input, from its output `y`.
void softmax_gradient(const Matrix& y, const Matrix& gradient, const Matrix& out, Index rows,
                      Index cols);

// One label for each row, or else a row of values.
struct Targets {
  const Index* labels;
  Matrix values;
};

struct Score {
  double loss;  // summed over the rows
  Index correct;
};

// `gradient` is optional, and receives the gradient of the summed loss times `scale`.
Score score(const Objective& objective, const Matrix& x, const Targets& targets,
            const Matrix& gradient, double scale, Index rows, Index cols, Real* scratch);

}  // namespace fastnn::cpu::FASTNN_BUILD
