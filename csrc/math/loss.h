// Losses, one entry at a time. A row's loss is the sum of its entries' values for cross-entropy,
// and their mean for an element-wise loss. A batch's loss is the mean over its rows.
#pragma once

#include "math/scalar.h"

namespace fastnn {

enum class Loss { cross_entropy, mse };

namespace math {

// Softmax cross-entropy from logits. `shifted` is the logit less the row's largest, `log_total`
// is the log of the row's sum of exp(shifted), and `target_total` is the row's sum of targets.
struct CrossEntropy {
  template <class V>
  static FASTNN_INLINE V value(V shifted, V log_total, V target) {
    // A class that is masked with a logit of -inf costs nothing unless it is a target.
    return select(target == V(0), V(0), target * (log_total - shifted));
  }
  template <class V>
  static FASTNN_INLINE V gradient(V probability, V target, V target_total) {
    return probability * target_total - target;
  }
};

struct SquaredError {
  template <class V>
  static FASTNN_INLINE V value(V prediction, V target) {
    return (prediction - target) * (prediction - target);
  }
  template <class V>
  static FASTNN_INLINE V gradient(V prediction, V target) {
    return V(2) * (prediction - target);
  }
};

// Accuracy compares the first largest output with the label, or with the first largest target.
// A single output has no largest, so it is right when it is on the target's side of one half.
template <class T>
FASTNN_INLINE bool same_side(T prediction, T target) {
  return (prediction > T(0.5)) == (target > T(0.5));
}

}  // namespace math

// Calls `use` with the formula of a loss other than cross-entropy.
template <class Use>
FASTNN_INLINE void with_elementwise_loss(Loss loss, Use&& use) {
  switch (loss) {
    case Loss::mse:
      return use(math::SquaredError{});
    case Loss::cross_entropy:
      return;
  }
}

}  // namespace fastnn
