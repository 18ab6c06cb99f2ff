// The value type of fused update rules in float32, good to two units in the last place. A correctly
// rounded division or root ends in a branch, which would stop a thread from overlapping one
// weight's arithmetic with the next one's.
#pragma once

#include "cuda/ptx.cuh"
#include "math/scalar.h"

namespace fastnn::cuda {

struct Quick {
  float value;

  FASTNN_INLINE explicit Quick(float x = 0) : value(x) {}
  FASTNN_INLINE explicit operator float() const { return value; }
  friend FASTNN_INLINE Quick operator+(Quick x, Quick y) { return Quick(x.value + y.value); }
  friend FASTNN_INLINE Quick operator-(Quick x, Quick y) { return Quick(x.value - y.value); }
  friend FASTNN_INLINE Quick operator*(Quick x, Quick y) { return Quick(x.value * y.value); }
  friend FASTNN_DEVICE Quick operator/(Quick x, Quick y) {
    return Quick(ptx::quick_divide(x.value, y.value));
  }
  friend FASTNN_DEVICE Quick sqrt(Quick x) { return Quick(ptx::quick_sqrt(x.value)); }
};

}  // namespace fastnn::cuda
