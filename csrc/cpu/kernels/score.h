// The loss, its gradient and the metrics for a block of outputs.
#pragma once

#include "cpu/kernels/lines.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

// One label for each row, or else a row of values.
struct Targets {
  const Index* labels;
  RowSet values;
  const Real* weights;  // optional; one for each row
};

// `gradient` is optional, may be `x`, and receives the gradient of the summed loss times `scale`.
// `scratch` holds line_scratch(cols) numbers.
Scores score(const Objective& objective, const Matrix& x, const Targets& targets,
             const Matrix& gradient, double scale, Index rows, Index cols, Real* scratch);

// The same gradient alone, for `count` entries of an element-wise loss that each count `scale`.
void entry_gradients(const Objective& objective, const Real* x, const Real* targets, Real* gradient,
                     Real scale, Index count);

}  // namespace fastnn::cpu::FASTNN_BUILD
