// Optimizer update rules, as torch.optim defines them.
#pragma once

#include "math/scalar.h"

namespace fastnn {

enum class Rule { sgd, momentum, nesterov, rmsprop, adam, adamw, store };

// The most arrays of state that a rule keeps for each parameter.
constexpr int kMaxSlots = 2;

// What may change from step to step.
struct Scheduled {
  double learning_rate, epsilon;
  double penalty;  // multiplies every Penalty
};

struct Optimizer {
  Rule rule;
  double learning_rate;
  double beta1;  // momentum, for SGD
  double beta2;  // rho, for RMSprop
  double epsilon;
  double weight_decay;  // for AdamW
  Index steps_taken;
  // Optional, and in the back end's memory: an entry for each step of the call.
  const Scheduled* schedule;
};

// Adds l1 * |w| + l2 * w^2 to a batch's mean loss, for each weight w.
struct Penalty {
  double l1, l2;

  FASTNN_INLINE explicit operator bool() const { return l1 != 0 || l2 != 0; }
};

namespace math {

// The numbers that one step applies to every parameter.
template <class T>
struct Coefficients {
  T rate, beta1, rest1, beta2, rest2, epsilon, kept;
  double penalty;
};

// The coefficients for the step that follows `optimizer.steps_taken + ahead` earlier ones.
template <class T>
FASTNN_INLINE Coefficients<T> coefficients(const Optimizer& optimizer, Index ahead) {
  Scheduled now{optimizer.learning_rate, optimizer.epsilon, 1};
  if (optimizer.schedule) now = optimizer.schedule[ahead];
  const double kept = 1 - now.learning_rate * optimizer.weight_decay;
  if (optimizer.rule == Rule::adam || optimizer.rule == Rule::adamw) {
    // Both bias corrections move into the rate and epsilon, which saves a division per weight.
    const double step = double(optimizer.steps_taken + ahead + 1);
    const double root = sqrt(1 - ::pow(optimizer.beta2, step));
    now.learning_rate *= root / (1 - ::pow(optimizer.beta1, step));
    now.epsilon *= root;
  }
  return {T(now.learning_rate),
          T(optimizer.beta1),
          T(1 - optimizer.beta1),
          T(optimizer.beta2),
          T(1 - optimizer.beta2),
          T(now.epsilon),
          T(kept),
          now.penalty};
}

// Turns the gradient of the data's loss into the one that a rule takes: it adds the penalty's
// gradient, and multiplies the sum by `scale`.
template <class T>
struct Adjustment {
  T scale = 1, l1 = 0, l2 = 0;

  Adjustment() = default;
  FASTNN_INLINE Adjustment(Penalty penalty, double penalty_factor, double scale)
      : scale(T(scale)),
        l1(T(penalty.l1 * penalty_factor * scale)),
        l2(T(2 * penalty.l2 * penalty_factor * scale)) {}

  FASTNN_INLINE bool changes_nothing() const { return scale == 1 && l1 == 0 && l2 == 0; }

  template <class V>
  FASTNN_INLINE V operator()(V gradient, V weight) const {
    const V smooth = V(scale) * gradient + V(l2) * weight;
    return l1 == 0 ? smooth : smooth + V(l1) * sign(weight);
  }
};

// The penalty of weights whose magnitudes and squares have these sums.
FASTNN_INLINE double penalty_value(Penalty penalty, double magnitudes, double squares) {
  return weighted(penalty.l1, magnitudes) + weighted(penalty.l2, squares);
}

// The scale that brings gradients of this global norm within `limit`.
FASTNN_INLINE double clipping_scale(double norm, double limit) {
  return norm > limit ? limit / norm : 1;
}

// Each rule updates `weight` and the first kSlots entries of `state`.
struct Sgd {
  static constexpr int kSlots = 0;
  template <class T, class V>
  static FASTNN_INLINE void apply(const Coefficients<T>& c, V gradient, V& weight, V*) {
    weight = weight - V(c.rate) * gradient;
  }
};

template <bool kNesterov>
struct Momentum {
  static constexpr int kSlots = 1;
  template <class T, class V>
  static FASTNN_INLINE void apply(const Coefficients<T>& c, V gradient, V& weight, V* state) {
    state[0] = V(c.beta1) * state[0] + gradient;
    weight = weight - V(c.rate) * (kNesterov ? V(c.beta1) * state[0] + gradient : state[0]);
  }
};

struct RmsProp {
  static constexpr int kSlots = 1;
  template <class T, class V>
  static FASTNN_INLINE void apply(const Coefficients<T>& c, V gradient, V& weight, V* state) {
    state[0] = V(c.beta2) * state[0] + V(c.rest2) * gradient * gradient;
    weight = weight - V(c.rate) * (gradient / (sqrt(state[0]) + V(c.epsilon)));
  }
};

template <bool kDecays>
struct Adam {
  static constexpr int kSlots = 2;
  template <class T, class V>
  static FASTNN_INLINE void apply(const Coefficients<T>& c, V gradient, V& weight, V* state) {
    state[0] = V(c.beta1) * state[0] + V(c.rest1) * gradient;
    state[1] = V(c.beta2) * state[1] + V(c.rest2) * gradient * gradient;
    if (kDecays) weight = V(c.kept) * weight;
    weight = weight - V(c.rate) * (state[0] / (sqrt(state[1]) + V(c.epsilon)));
  }
};

// Leaves the weight alone, and keeps the gradient times the rate, for a caller that updates later.
struct Store {
  static constexpr int kSlots = 1;
  template <class T, class V>
  static FASTNN_INLINE void apply(const Coefficients<T>& c, V gradient, V&, V* state) {
    state[0] = V(c.rate) * gradient;
  }
};

template <class Formula>
constexpr bool kChangesWeights = true;
template <>
inline constexpr bool kChangesWeights<Store> = false;

template <class Formula>
constexpr bool kTakesRoots = false;
template <>
inline constexpr bool kTakesRoots<RmsProp> = true;
template <bool kDecays>
inline constexpr bool kTakesRoots<Adam<kDecays>> = true;

}  // namespace math

// Calls `use` with the formula of `rule`. Put the loop inside `use`.
template <class Use>
FASTNN_INLINE void with_rule(Rule rule, Use&& use) {
  switch (rule) {
    case Rule::sgd:
      return use(math::Sgd{});
    case Rule::momentum:
      return use(math::Momentum<false>{});
    case Rule::nesterov:
      return use(math::Momentum<true>{});
    case Rule::rmsprop:
      return use(math::RmsProp{});
    case Rule::adam:
      return use(math::Adam<false>{});
    case Rule::adamw:
      return use(math::Adam<true>{});
    case Rule::store:
      return use(math::Store{});
  }
}

FASTNN_INLINE int slot_count(Rule rule) {
  int count = 0;
  with_rule(rule, [&](auto formula) { count = formula.kSlots; });
  return count;
}

}  // namespace fastnn
