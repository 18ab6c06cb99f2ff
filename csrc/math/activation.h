// Element-wise activations. Each gives its value from the input x and its slope from the output
// y, so a backward pass needs only what the forward pass stored.
#pragma once

#include "math/scalar.h"

namespace fastnn {
namespace math {

struct Linear {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return x;
  }
  template <class V>
  static FASTNN_INLINE V slope(V) {
    return V(1);
  }
};

// The comparisons in Relu and Step are turned so that NaN falls through.
struct Relu {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return select(x < V(0), V(0), x);
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return select(y > V(0), V(1), y);
  }
};

struct Step {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return select(x >= V(0), V(1), Relu::value(x));
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return y * V(0);
  }
};

struct Sigmoid {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return V(1) / (V(1) + exp(-x));
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return y * (V(1) - y);
  }
};

struct Tanh {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return tanh(x);
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return V(1) - y * y;
  }
};

// One entry of softmax's input gradient, where `projection` is the row's sum of y * gradient.
template <class V>
FASTNN_INLINE V softmax_gradient(V y, V gradient, V projection) {
  return y * (gradient - projection);
}

}  // namespace math

// The one table of activations: X(name in Python, formula).
#define FASTNN_ACTIVATIONS(X) \
  X(linear, Linear)           \
  X(relu, Relu)               \
  X(sigmoid, Sigmoid)         \
  X(tanh, Tanh)               \
  X(step, Step)

enum class Activation {
#define FASTNN_ENTRY(name, Formula) name,
  FASTNN_ACTIVATIONS(FASTNN_ENTRY)
#undef FASTNN_ENTRY
};

// Calls `use` with the formula of `activation`. Put the loop inside `use`.
template <class Use>
FASTNN_INLINE void with_activation(Activation activation, Use&& use) {
  switch (activation) {
#define FASTNN_ENTRY(name, Formula) \
  case Activation::name:            \
    return use(math::Formula{});
    FASTNN_ACTIVATIONS(FASTNN_ENTRY)
#undef FASTNN_ENTRY
  }
}

}  // namespace fastnn
