// Work on each entry of a matrix alone. Matrices have rows of stride 1, and an output may be an
// input. Where there is a `gradient`, a function gives the gradient at `x`, and else its value.
#pragma once

#include "cpu/kernels/epilogue.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

bool all_finite(const Real* x, Index count);

// out = x * scale + offset
void rescale(const Matrix& x, Real scale, Real offset, const Matrix& out, Index rows, Index cols);

// The same with a scale and an optional offset for each column.
void rescale_columns(const Matrix& x, const Real* scales, const Real* offsets, const Matrix& out,
                     Index rows, Index cols);

// Applies the epilogues to the gradients of those, for `cols` columns from the strip at `first`.
void column_gradients(const Matrix& x, const Matrix& gradient, const Epilogue& scales,
                      const Epilogue& offsets, Index rows, Index first, Index cols);

void activate(Activation activation, const Matrix& x, const Matrix& gradient, const Matrix& out,
              Index rows, Index cols);

// Returns whether the results are finite.
bool normalize(const Stage& stage, const Matrix& x, const Matrix& gradient, const Matrix& out,
               Index rows);

// Where a block of values stands in its batch, and that batch's noise.
struct Origin {
  std::uint64_t noise;
  Index row, column;
};

// Serves both passes.
void drop_out(const Stage& stage, const Origin& origin, const Matrix& x, const Matrix& out,
              Index rows);

}  // namespace fastnn::cpu::FASTNN_BUILD
