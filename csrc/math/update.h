// Optimizer update rules, as torch.optim defines them.
#pragma once

#include "math/scalar.h"

namespace fastnn {

enum class Rule { sgd, momentum, nesterov, adam };

// The most arrays of state that a rule keeps for each parameter.
constexpr int kMaxSlots = 2;

struct Optimizer {
  Rule rule;
  double learning_rate;
  double beta1;  // momentum, for SGD
  double beta2;
  double epsilon;
  Index steps_taken;
};

namespace math {

// The numbers that one step applies to every parameter.
template <class T>
struct Coefficients {
  T rate, beta1, rest1, beta2, rest2, epsilon;
};

// The coefficients for the step that follows `optimizer.steps_taken + ahead` earlier ones.
template <class T>
FASTNN_INLINE Coefficients<T> coefficients(const Optimizer& optimizer, Index ahead) {
  double rate = optimizer.learning_rate;
  double epsilon = optimizer.epsilon;
  if (optimizer.rule == Rule::adam) {
    // Both bias corrections move into the rate and epsilon, which saves a division per weight.
    const double step = double(optimizer.steps_taken + ahead + 1);
    const double root = sqrt(1 - ::pow(optimizer.beta2, step));
    rate *= root / (1 - ::pow(optimizer.beta1, step));
    epsilon *= root;
  }
  return {T(rate),
          T(optimizer.beta1),
          T(1 - optimizer.beta1),
          T(optimizer.beta2),
          T(1 - optimizer.beta2),
          T(epsilon)};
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

struct Adam {
  static constexpr int kSlots = 2;
  template <class T, class V>
  static FASTNN_INLINE void apply(const Coefficients<T>& c, V gradient, V& weight, V* state) {
    state[0] = V(c.beta1) * state[0] + V(c.rest1) * gradient;
    state[1] = V(c.beta2) * state[1] + V(c.rest2) * gradient * gradient;
    weight = weight - V(c.rate) * (state[0] / (sqrt(state[1]) + V(c.epsilon)));
  }
};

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
    case Rule::adam:
      return use(math::Adam{});
  }
}

FASTNN_INLINE int slot_count(Rule rule) {
  int count = 0;
  with_rule(rule, [&](auto formula) { count = formula.kSlots; });
  return count;
}

}  // namespace fastnn
