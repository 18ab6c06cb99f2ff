// Passes over parameters, which are contiguous.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// A parameter's arrays, which share a dtype. The ones that a pass does not use may be null.
struct Parameter {
  void *weights, *gradient;
  void* slots[kMaxSlots];
  Index size;
  Penalty penalty;
};

// One optimizer step on one parameter, from `gradient * scale`, with slot_count(rule) `slots`.
void update(const Stream& stream, const Optimizer& optimizer, const Tensor& parameter,
            const Tensor& gradient, double scale, const Tensor* slots);

// Sets `*found`, which is in device memory, to 1 if any of the plan's parameters is not finite.
void find_non_finite_parameters(const Stream& stream, const Plan& plan, int* found);

}  // namespace fastnn::cuda
