// The forward and backward pass through a run of stages, for one block of rows.
#pragma once

#include "cpu/schedule/crew.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

// A parameter as the kernels see it. `value` may be stored transposed, or in strips.
struct Weights {
  Matrix value;
  Real* slots[kMaxSlots];  // laid out like `value`

  FASTNN_INLINE bool is_transposed() const { return value.col != 1; }

  // The rows from `i` on.
  FASTNN_INLINE Weights from(Index i) const {
    Weights part{value.from(i)};
    for (int s = 0; s < kMaxSlots; ++s) {
      if (slots[s]) part.slots[s] = slots[s] + (part.value.data - value.data);
    }
    return part;
  }
};

// The plan's parameters, where they are.
Weights* view_weights(Arena& arena, const Plan& plan);

// Entry i belongs to the input of stage i, and the last to the last stage's output.
struct Buffers {
  Matrix* values;
  Matrix* deltas;  // the gradient at the input is computed only if deltas[0] is present
  // Where present, the input's non-zero entries stand in for values[0].
  SparseMatrix sparse_input;
  SparseMatrix sparse_transposed;  // room for each thread's own transposition of that
  double density;
  bool scatters;  // as in Layout
};

// Where gradients go: into the optimizer, or stored in or added to `gradients`, which are stored
// transposed where the weights are.
struct Sink {
  Finish kind;
  const Matrix* gradients;
  Rule rule;
  const math::Coefficients<Real>* coefficients;

  // The epilogue for one parameter's gradient, the way round that it is stored.
  Epilogue epilogue(const Weights* weights, int parameter) const;
};

struct Stages {
  const Plan& plan;
  const Weights* weights;
  int first, last;  // the stages from `first` up to `last`

  void forward(const Crew& crew, const Buffers& buffers, Index rows) const;
  void backward(const Crew& crew, const Buffers& buffers, Index rows, const Sink& sink) const;
};

// out = gradient * the slope of `activation`, whose output was `y`.
void apply_slope(Activation activation, const Matrix& y, const Matrix& gradient, const Matrix& out,
                 Index rows, Index cols);

// Rough cycles for one row's forward pass through a stage.
double forward_cycles(const Stage& stage);

Index widest(const Plan& plan);

}  // namespace fastnn::cpu::FASTNN_BUILD
