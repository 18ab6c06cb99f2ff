// What becomes of a block of values, such as a product's tile while it is still in L1.
#pragma once

#include "cpu/kernels/matrix.h"
#include "math/activation.h"
#include "math/update.h"

namespace fastnn::cpu::FASTNN_BUILD {

enum class Finish {
  activate,  // out = activation(x + bias)
  slope,     // out = x * the activation's slope where its output is `other`
  add,       // out += x
  update,    // `out` is a parameter, and x its gradient
};

// All matrices have rows of stride 1. Where `out` is padded, so is all that lies beside it.
struct Epilogue {
  Finish kind = Finish::activate;
  Matrix out;
  Activation activation = Activation::linear;
  const Real* bias = nullptr;  // optional
  Matrix other;
  Rule rule = Rule::sgd;
  const math::Coefficients<Real>* coefficients = nullptr;
  Real* slots[kMaxSlots] = {};  // laid out like `out`
  math::Adjustment<Real> adjustment;

  // Whether an update is linear in the gradient, so that a gradient of zero changes nothing.
  FASTNN_INLINE bool is_plain_descent() const {
    return kind == Finish::update && rule == Rule::sgd && adjustment.changes_nothing();
  }

  FASTNN_INLINE bool only_stores() const {
    return kind != Finish::add && kind != Finish::update && activation == Activation::linear;
  }

  // Starts to fetch what a block at (i, j) will touch, which may be far away or in another cache.
  FASTNN_INLINE void prefetch(Index i, Index j, Index rows, Index cols) const {
    const Index first = out.at(i, j) - out.data;
    const auto fetch = [&](const Real* data) FASTNN_LAMBDA {
      for (Index r = 0; r < rows; ++r) {
        for (Index c = 0; c < kStrip && c < cols; c += kLineLength) {
          __builtin_prefetch(data + first + r * out.row + c, 1);
        }
      }
    };
    if (rule != Rule::store) fetch(out.data);
    for (const Real* slot : slots) {
      if (slot) fetch(slot);
    }
  }

  // The same for the part from (i, j) on.
  Epilogue from(Index i, Index j) const;
};

// An epilogue of the kind `update`, for one vector at a time from (i, j) on.
template <class Formula>
class Update {
 public:
  FASTNN_INLINE Update(const Epilogue& e, Index i, Index j)
      : coefficients_(*e.coefficients),
        adjust_(e.adjustment),
        adjusts_(!adjust_.changes_nothing()),
        out_(e.out.at(i, j)) {
    unrolled<kSlots>([&](auto s) FASTNN_LAMBDA { slots_[s] = e.slots[s] + (out_ - e.out.data); });
  }

  // Returns the new weights.
  template <class Lanes>
  FASTNN_INLINE Vec operator()(Index offset, Vec gradient, Lanes lanes) const {
    Vec weight = lanes.load(out_ + offset), state[kMaxSlots];
    unrolled<kSlots>([&](auto s) FASTNN_LAMBDA { state[s] = lanes.load(slots_[s] + offset); });
    Formula::apply(coefficients_, adjusts_ ? adjust_(gradient, weight) : gradient, weight, state);
    unrolled<kSlots>([&](auto s) FASTNN_LAMBDA { lanes.store(slots_[s] + offset, state[s]); });
    if constexpr (math::kChangesWeights<Formula>) lanes.store(out_ + offset, weight);
    return weight;
  }

 private:
  static constexpr int kSlots = Formula::kSlots;
  const math::Coefficients<Real> coefficients_;
  const math::Adjustment<Real> adjust_;
  const bool adjusts_;
  Real* const out_;
  Real* slots_[kMaxSlots];
};

// Applies `epilogue` to the block `x`, which stands at (i, j) and does not cross a jump. `x` may
// be that same block of `out`, and has padding if `out` has.
void finish(const Epilogue& epilogue, Index i, Index j, const Real* x, Index x_stride, Index rows,
            Index cols);

// Applies `epilogue` to the sum, in order, of `count` padded matrices that lie `spacing` apart.
void finish_sum(const Epilogue& epilogue, const Matrix& first, Index spacing, Index count,
                Index first_row, Index rows, Index cols, bool output_is_cold);

// The same in one pass, for an update of a padded parameter. With `returns`, its
// new values then replace each of them.
void update_by_sum(const Epilogue& epilogue, const Matrix& first, Index spacing, Index count,
                   Index first_row, Index rows, Index cols, bool returns);

}  // namespace fastnn::cpu::FASTNN_BUILD
