// The forward and backward pass through a run of stages, for one block of rows.
#pragma once

#include "cpu/kernels/entrywise.h"
#include "cpu/schedule/crew.h"
#include "cpu/schedule/weights.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Entry i belongs to the input of stage i, and the last to the last stage's output. Those beside a
// stage of several positions are contiguous.
struct Buffers {
  Matrix* values;
  Matrix* deltas;  // each is computed only if it is present
  Origin origin;
  // Where present, the input's non-zero entries stand in for values[0].
  SparseMatrix sparse_input;
  SparseMatrix sparse_transposed;  // room for each thread's own transposition of that
  double density;
  bool scatters;  // as in Layout
};

// Makes the values from `first` to `last`, both included, and those of their deltas that training
// needs.
Buffers make_buffers(Arena& arena, const Plan& plan, int first, int last, Index rows,
                     bool with_deltas);

struct Stages {
  const Plan& plan;
  const Weights* weights;
  int first, last;  // the stages from `first` up to `last`

  // Stops the team on a value that a stage cannot take.
  void forward(const Crew& crew, const Buffers& buffers, Index rows) const;
  void backward(const Crew& crew, const Buffers& buffers, Index rows, const Sink& sink) const;
};

// No gradient is needed before the first stage that learns.
bool learns_before(const Plan& plan, int stage);

// The one that gave a stage's input.
FASTNN_INLINE Activation activation_before(const Plan& plan, int stage) {
  return stage ? plan.stages[stage - 1].activation : Activation::linear;
}

// out = gradient * the slope of `activation`, whose output was `y`.
void apply_slope(Activation activation, const Matrix& y, const Matrix& gradient, const Matrix& out,
                 Index rows, Index cols);

// Rough cycles for one row's forward pass through a stage.
double forward_cycles(const Stage& stage);

Index widest(const Plan& plan);

}  // namespace fastnn::cpu::FASTNN_BUILD
