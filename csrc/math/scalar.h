// The primitives that formulas use, for plain float and double.
//
// A formula is a template over its value type V: a scalar here, or a CPU vector, whose own
// overloads of the same names are found by argument-dependent lookup.
#pragma once

#include <math.h>

#include <cstdint>

// Always inlined, so that no copy built for one instruction set can be linked into another.
#ifdef __CUDACC__
#define FASTNN_INLINE __host__ __device__ __forceinline__
#else
#define FASTNN_INLINE inline __attribute__((always_inline))
#endif

namespace fastnn {

using Index = std::int64_t;

FASTNN_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
FASTNN_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
FASTNN_INLINE constexpr Index least(Index a, Index b) { return a < b ? a : b; }
FASTNN_INLINE constexpr Index greatest(Index a, Index b) { return a > b ? a : b; }

namespace math {

template <class T>
FASTNN_INLINE T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

// NaN where `x` is NaN.
template <class T>
FASTNN_INLINE T max(T bound, T x) {
  return x < bound ? bound : x;
}

FASTNN_INLINE float exp(float x) { return ::expf(x); }
FASTNN_INLINE float log(float x) { return ::logf(x); }
FASTNN_INLINE float tanh(float x) { return ::tanhf(x); }
FASTNN_INLINE float sqrt(float x) { return ::sqrtf(x); }
FASTNN_INLINE float erfc(float x) { return ::erfcf(x); }
FASTNN_INLINE double exp(double x) { return ::exp(x); }
FASTNN_INLINE double log(double x) { return ::log(x); }
FASTNN_INLINE double tanh(double x) { return ::tanh(x); }
FASTNN_INLINE double sqrt(double x) { return ::sqrt(x); }
FASTNN_INLINE double erfc(double x) { return ::erfc(x); }

template <class V>
FASTNN_INLINE V magnitude(V x) {
  return select(x < V(0), -x, x);
}

// -1, 0 or 1. NaN gives NaN.
template <class V>
FASTNN_INLINE V sign(V x) {
  return select(x < V(0), V(-1), select(x > V(0), V(1), x));
}

// The product, where a `weight` of zero cancels even an infinity.
template <class V>
FASTNN_INLINE V weighted(V weight, V x) {
  return select(weight == V(0), V(0), weight * x);
}

// NaN unless `x` is positive.
template <class V>
FASTNN_INLINE V checked_log(V x) {
  return select(x > V(0), log(x), V(NAN));
}

// log(1 + x). The last term restores what rounding that sum lost.
template <class V>
FASTNN_INLINE V log_one_plus(V x) {
  const V sum = V(1) + x;
  return checked_log(sum) + (x - (sum - V(1))) / sum;
}

}  // namespace math
}  // namespace fastnn
