// The optimizer's step, on parameters that stay in shared memory with their slots.
#pragma once

#include "cuda/persistent/shared.cuh"

namespace fastnn::cuda::persistent {

// A float whose square root and quotient are good to 2 units in the last place. The exact ones
// branch to slow code at zero, where the moments of a feature that never occurs stay.
struct Quick {
  float value;

  Quick() = default;
  FASTNN_DEVICE Quick(float x) : value(x) {}

  friend FASTNN_DEVICE Quick operator+(Quick a, Quick b) { return {a.value + b.value}; }
  friend FASTNN_DEVICE Quick operator-(Quick a, Quick b) { return {a.value - b.value}; }
  friend FASTNN_DEVICE Quick operator*(Quick a, Quick b) { return {a.value * b.value}; }
  friend FASTNN_DEVICE Quick operator/(Quick a, Quick b) { return {__fdividef(a.value, b.value)}; }
  friend FASTNN_DEVICE Quick sqrt(Quick x) {
    return {x.value == 0 || x.value == INFINITY ? x.value : x.value * rsqrtf(x.value)};
  }
};

// Updates `weights`, whose slots follow it `apart` from each other, and returns the new ones.
template <class Formula>
FASTNN_DEVICE Quad update(Formula, const math::Coefficients<float>& coefficients, Quad* weights,
                          int apart, const Quad& gradient) {
  Quad quads[1 + kMaxSlots];
  for (int s = 0; s <= Formula::kSlots; ++s) quads[s] = weights[s * apart];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    Quick numbers[1 + kMaxSlots];
    for (int s = 0; s <= Formula::kSlots; ++s) numbers[s] = quads[s].at[k];
    Formula::apply(coefficients, Quick(gradient.at[k]), numbers[0], numbers + 1);
    for (int s = 0; s <= Formula::kSlots; ++s) quads[s].at[k] = numbers[s].value;
  }
  for (int s = 0; s <= Formula::kSlots; ++s) weights[s * apart] = quads[s];
  return quads[0];
}

enum class Way { in, out };

// Moves a quad of a parameter, and the same of its slots, between their arrays and where update()
// finds them. It starts at `offset`, and has `left` floats before its row ends.
FASTNN_DEVICE void transfer(Way way, float* const* arrays, int slots, int offset, int left,
                            Quad* weights, int apart) {
  for (int s = 0; s <= slots; ++s) {
    if (way == Way::in) {
      weights[s * apart] = load_pack(arrays[s] + offset, left);
    } else {
      store_pack(arrays[s] + offset, left, weights[s * apart]);
    }
  }
}

}  // namespace fastnn::cuda::persistent
