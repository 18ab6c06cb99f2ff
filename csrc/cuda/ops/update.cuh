// An optimizer step from a stored gradient.
#pragma once

#include "cuda/ops/pack.cuh"
#include "cuda/ops/parameters.h"

namespace fastnn::cuda {

// The pack of one of `parameter`'s arrays that starts at `at`, with zeros beyond its end.
template <class T>
__device__ __forceinline__ Pack<T> pack_of(const Parameter& parameter, const void* array,
                                           Index at) {
  return load_pack(static_cast<const T*>(array) + at, parameter.size - at);
}

template <class T>
__device__ __forceinline__ Pack<T> adjusted(const math::Adjustment<T>& adjustment, Pack<T> gradient,
                                            const Pack<T>& weight) {
  if (adjustment.changes_nothing()) return gradient;
  for (int k = 0; k < kPackSize<T>; ++k) gradient.at[k] = adjustment(gradient.at[k], weight.at[k]);
  return gradient;
}

template <class T>
__device__ __forceinline__ void update_pack(Rule rule, const math::Coefficients<T>& coefficients,
                                            const math::Adjustment<T>& adjustment,
                                            const Parameter& p, Index at) {
  const auto store = [&](void* array, const Pack<T>& pack) {
    store_pack(static_cast<T*>(array) + at, p.size - at, pack);
  };
  Pack<T> gradient = pack_of<T>(p, p.gradient, at), weight = pack_of<T>(p, p.weights, at);
  with_rule(rule, [&](auto formula) {
    constexpr int kSlots = decltype(formula)::kSlots;
    Pack<T> slots[kMaxSlots];
    for (int s = 0; s < kSlots; ++s) slots[s] = pack_of<T>(p, p.slots[s], at);
    gradient = adjusted(adjustment, gradient, weight);
#pragma unroll
    for (int k = 0; k < kPackSize<T>; ++k) {
      T state[kMaxSlots];
      for (int s = 0; s < kSlots; ++s) state[s] = slots[s].at[k];
      formula.apply(coefficients, gradient.at[k], weight.at[k], state);
      for (int s = 0; s < kSlots; ++s) slots[s].at[k] = state[s];
    }
    for (int s = 0; s < kSlots; ++s) store(p.slots[s], slots[s]);
  });
  store(p.weights, weight);
}

}  // namespace fastnn::cuda
