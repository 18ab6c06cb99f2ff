// Scaling by fixed statistics of the columns, and by each row's own.
#pragma once

#include "math/scalar.h"

namespace fastnn {

enum class Transform { none, log, log1p, sqrt };

namespace math {

// Only the columns where `chosen` is not zero are transformed. Outside its domain, a transform
// gives NaN.
template <class V>
FASTNN_INLINE V normalized(Transform transform, V x, V center, V scale, V chosen) {
  V y = x;
  if (transform == Transform::log) y = checked_log(x);
  if (transform == Transform::log1p) y = log_one_plus(x);
  if (transform == Transform::sqrt) y = sqrt(x);
  return (select(chosen == V(0), x, y) - center) * scale;
}

template <class V>
FASTNN_INLINE V normalized_slope(Transform transform, V x, V scale, V chosen) {
  V divisor = V(1);
  if (transform == Transform::log) divisor = x;
  if (transform == Transform::log1p) divisor = x + V(1);
  if (transform == Transform::sqrt) divisor = V(2) * sqrt(x);
  return select(chosen == V(0), scale, scale / divisor);
}

// Standardizing a row gives y = (x - its mean) * inverse_deviation(the mean of those squares).
template <class V>
FASTNN_INLINE V inverse_deviation(V variance, V epsilon) {
  return V(1) / sqrt(variance + epsilon);
}

// One entry of its input gradient. The two means are over the row.
template <class V>
FASTNN_INLINE V standardized_gradient(V y, V gradient, V mean_gradient, V mean_gradient_times_y,
                                      V inverse) {
  return (gradient - mean_gradient - y * mean_gradient_times_y) * inverse;
}

}  // namespace math
}  // namespace fastnn
