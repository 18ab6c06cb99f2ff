// Parameters as the kernels see them, and what becomes of their gradients.
#pragma once

#include "cpu/arena.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/schedule/crew.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

// `value` may be stored transposed, or in strips. An embedding's kernel counts as one long row.
struct Weights {
  Matrix value;
  Index rows, cols;
  Penalty penalty;
  bool frozen;
  Real *slots[kMaxSlots], *gradient;  // optional, and laid out like `value`
  // A kernel in halves or slices has an entry for each portion. The first is at the parameter's own
  // number, and the others are in a row from `second`.
  int parameter, portion, portions, second;
  Index top, left;  // where it starts in the parameter
  Matrix sums;      // room for a half's share of a product

  FASTNN_INLINE int entry_of(Index p) const { return p ? second + int(p) - 1 : parameter; }

  FASTNN_INLINE bool is_transposed() const { return value.col != 1; }

  // The way round that it is stored, so that its rows have stride 1.
  FASTNN_INLINE Matrix stored(Real* data) const {
    Matrix matrix = is_transposed() ? value.transposed() : value;
    matrix.data = data;
    return matrix;
  }
  FASTNN_INLINE Index stored_rows() const { return is_transposed() ? cols : rows; }
  FASTNN_INLINE Index stored_cols() const { return is_transposed() ? rows : cols; }

  // The block from (i, j) on, where `j` starts a strip if there are jumps.
  Weights part(Index i, Index j, Index rows, Index cols) const;

  // What one of `parts` threads keeps of `total` items, which are cut at multiples of `unit`.
  Span share(Index total, Index part, Index parts, Index unit = 1) const;
};

// The plan's parameters, where they are, and room for `spare` more entries. The first entry with no
// rows ends the list.
Weights* view_weights(Arena& arena, const Plan& plan, Index spare = 0);

// Where gradients go: into the optimizer, or stored in or added to matrices.
struct Sink {
  Finish kind;
  const Matrix* gradients;  // the way round that the weights are stored; null for Weights::gradient
  Rule rule;
  const math::Coefficients<Real>* coefficients;
  double scale = 1;  // of the gradient that the optimizer takes

  // The epilogue for one parameter's gradient, the way round that it is stored.
  FASTNN_INLINE Epilogue epilogue(const Weights* weights, int parameter) const {
    const Weights& w = weights[parameter];
    if (kind != Finish::update)
      return {.kind = kind, .out = gradients ? gradients[parameter] : w.stored(w.gradient)};
    return {.kind = kind,
            .out = w.stored(w.value.data),
            .rule = rule,
            .coefficients = coefficients,
            .slots = {w.slots[0], w.slots[1]},
            .adjustment = {w.penalty, coefficients->penalty, scale}};
  }
};

}  // namespace fastnn::cpu::FASTNN_BUILD
