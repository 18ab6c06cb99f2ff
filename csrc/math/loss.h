// Losses, one entry at a time. A row's loss is the sum of its entries' values for cross-entropy,
// and their mean for an element-wise loss. A batch's loss is the mean over its rows.
#pragma once

#include "math/activation.h"

namespace fastnn {

// `own` is the caller's function. As a formula it is zero, which leaves the metrics to be measured.
enum class Loss { cross_entropy, binary_crossentropy, perceptron, mse, mae, huber, poisson, own };

namespace math {

// Softmax cross-entropy from logits. `shifted` is the logit less the row's largest, `log_total`
// is the log of the row's sum of exp(shifted), and `target_total` is the row's sum of targets.
struct CrossEntropy {
  template <class V>
  static FASTNN_INLINE V value(V shifted, V log_total, V target) {
    // A class that is masked with a logit of -inf costs nothing unless it is a target.
    return weighted(target, log_total - shifted);
  }
  template <class V>
  static FASTNN_INLINE V gradient(V probability, V target, V target_total) {
    return probability * target_total - target;
  }
};

// An element-wise loss has `value` and `gradient`, from the network's output and the target. Its
// base says what that output predicts, and whether each one answers yes or no on its own.
struct OfPredictions {
  using Link = Linear;
  static constexpr bool kBinary = false;
};

template <class Formula>
struct OfLogits {
  using Link = Formula;
  static constexpr bool kBinary = true;
  template <class V>
  static FASTNN_INLINE V gradient(V logit, V target) {
    return Link::value(logit) - target;
  }
};

struct BinaryCrossEntropy : OfLogits<Sigmoid> {
  template <class V>
  static FASTNN_INLINE V value(V logit, V target) {
    const V share_wrong = select(logit > V(0), V(1) - target, target);
    return weighted(share_wrong, magnitude(logit)) + log_one_plus(exp(-magnitude(logit)));
  }
};

struct Perceptron : OfLogits<Step> {
  template <class V>
  static FASTNN_INLINE V value(V logit, V target) {
    return weighted(gradient(logit, target), logit);
  }
};

struct SquaredError : OfPredictions {
  template <class V>
  static FASTNN_INLINE V value(V prediction, V target) {
    return (prediction - target) * (prediction - target);
  }
  template <class V>
  static FASTNN_INLINE V gradient(V prediction, V target) {
    return V(2) * (prediction - target);
  }
};

struct AbsoluteError : OfPredictions {
  template <class V>
  static FASTNN_INLINE V value(V prediction, V target) {
    return magnitude(prediction - target);
  }
  template <class V>
  static FASTNN_INLINE V gradient(V prediction, V target) {
    return sign(prediction - target);
  }
};

struct Huber : OfPredictions {
  double delta;
  template <class V>
  FASTNN_INLINE V value(V prediction, V target) const {
    const V slope = gradient(prediction, target);
    return slope * (prediction - target - V(0.5) * slope);
  }
  template <class V>
  FASTNN_INLINE V gradient(V prediction, V target) const {
    const V error = prediction - target, limit = V(delta);
    return select(error > limit, limit, select(error < -limit, -limit, error));
  }
};

// The prediction is a rate.
struct Poisson : OfPredictions {
  static constexpr double kEpsilon = 1e-7;
  template <class V>
  static FASTNN_INLINE V value(V rate, V count) {
    return rate - count * checked_log(rate + V(kEpsilon));
  }
  template <class V>
  static FASTNN_INLINE V gradient(V rate, V count) {
    return V(1) - count / (rate + V(kEpsilon));
  }
};

struct NoLoss : OfPredictions {
  template <class V>
  static FASTNN_INLINE V value(V, V) {
    return V(0);
  }
  template <class V>
  static FASTNN_INLINE V gradient(V, V) {
    return V(0);
  }
};

// Accuracy compares the first largest output with the label, or with the first largest target.
// Under a binary loss, or where there is a single output, it is instead the share of a row's
// predictions that lie on their target's side of one half. This gives 1 for those, and else 0.
template <class V>
FASTNN_INLINE V same_side(V prediction, V target) {
  const V is_high = select(target > V(0.5), V(1), V(0));
  return select(prediction > V(0.5), is_high, V(1) - is_high);
}

}  // namespace math

// Calls `use` with the formula of a loss other than cross-entropy. `delta` is Huber's.
template <class Use>
FASTNN_INLINE void with_elementwise_loss(Loss loss, double delta, Use&& use) {
  switch (loss) {
    case Loss::binary_crossentropy:
      return use(math::BinaryCrossEntropy{});
    case Loss::perceptron:
      return use(math::Perceptron{});
    case Loss::mse:
      return use(math::SquaredError{});
    case Loss::mae:
      return use(math::AbsoluteError{});
    case Loss::huber:
      return use(math::Huber{{}, delta});
    case Loss::poisson:
      return use(math::Poisson{});
    case Loss::own:
      return use(math::NoLoss{});
    case Loss::cross_entropy:
      return;
  }
}

}  // namespace fastnn
