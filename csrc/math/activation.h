// Element-wise activations. Each gives its value from the input x. Most give their slope from the
// output y, so a product's epilogue can apply them. A *curve* needs x for its slope.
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
    return max(V(0), x);
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return select(y > V(0), V(1), y);
  }
};

struct LeakyRelu {
  static constexpr double kLeak = 0.2;
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return select(x < V(0), V(kLeak) * x, x);
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return select(y > V(0), V(1), select(y == y, V(kLeak), y));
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

struct Exponential {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return exp(x);
  }
  template <class V>
  static FASTNN_INLINE V slope(V y) {
    return y;
  }
};

// x times the standard normal distribution function.
struct Gelu {
  template <class V>
  static FASTNN_INLINE V share(V x) {
    return V(0.5) * erfc(V(-0.70710678118654752440) * x);
  }
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return weighted(share(x), x);
  }
  template <class V>
  static FASTNN_INLINE V slope_at(V x) {
    return share(x) + weighted(V(0.39894228040143267794) * exp(V(-0.5) * x * x), x);
  }
};

struct Silu {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return weighted(Sigmoid::value(x), x);
  }
  template <class V>
  static FASTNN_INLINE V slope_at(V x) {
    const V share = Sigmoid::value(x);
    return share + weighted(Sigmoid::slope(share), x);
  }
};

struct Elu {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    const V half = tanh(V(0.5) * x);  // gives exp(x) - 1 without cancellation
    return select(x > V(0), x, (half + half) / (V(1) - half));
  }
  template <class V>
  static FASTNN_INLINE V slope_at(V x) {
    return select(x > V(0), V(1), exp(x));
  }
};

struct Softplus {
  template <class V>
  static FASTNN_INLINE V value(V x) {
    return Relu::value(x) + log_one_plus(exp(-magnitude(x)));
  }
  template <class V>
  static FASTNN_INLINE V slope_at(V x) {
    return Sigmoid::value(x);
  }
};

// The slope of any activation at its input.
template <class Formula, class V>
FASTNN_INLINE V slope_at(Formula, V x) {
  if constexpr (requires { Formula::slope_at(x); }) {
    return Formula::slope_at(x);
  } else {
    return Formula::slope(Formula::value(x));
  }
}

// One entry of softmax's input gradient, where `projection` is the row's sum of y * gradient.
template <class V>
FASTNN_INLINE V softmax_gradient(V y, V gradient, V projection) {
  return y * (gradient - projection);
}

}  // namespace math

// The table of activations, X(name in Python, formula), in two parts.
#define FASTNN_FUSED_ACTIVATIONS(X) \
  X(linear, Linear)                 \
  X(relu, Relu)                     \
  X(leaky_relu, LeakyRelu)          \
  X(sigmoid, Sigmoid)               \
  X(tanh, Tanh)                     \
  X(exponential, Exponential)       \
  X(step, Step)
#define FASTNN_CURVES(X) \
  X(gelu, Gelu)          \
  X(silu, Silu)          \
  X(elu, Elu)            \
  X(softplus, Softplus)
#define FASTNN_ACTIVATIONS(X) FASTNN_FUSED_ACTIVATIONS(X) FASTNN_CURVES(X)

enum class Activation {
#define FASTNN_ENTRY(name, Formula) name,
  FASTNN_ACTIVATIONS(FASTNN_ENTRY)
#undef FASTNN_ENTRY
};

#define FASTNN_ENTRY(name, Formula) \
  case Activation::name:            \
    return use(math::Formula{});

// Calls `use` with the formula of `activation`, unless it is a curve. Put the loop inside `use`.
template <class Use>
FASTNN_INLINE void with_activation(Activation activation, Use&& use) {
  switch (activation) {
    FASTNN_FUSED_ACTIVATIONS(FASTNN_ENTRY)
    default:
      return;
  }
}

// The same for curves too.
template <class Use>
FASTNN_INLINE void with_any_activation(Activation activation, Use&& use) {
  switch (activation) { FASTNN_ACTIVATIONS(FASTNN_ENTRY) }
}

#undef FASTNN_ENTRY

FASTNN_INLINE bool is_curve(Activation activation) {
  bool fused = false;
  with_activation(activation, [&](auto) { fused = true; });
  return !fused;
}

}  // namespace fastnn
