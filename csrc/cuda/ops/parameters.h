// Passes over parameters, which are contiguous.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// One optimizer step on one parameter, with slot_count(optimizer.rule) `slots`.
void update(const Stream& stream, const Optimizer& optimizer, const Tensor& parameter,
            const Tensor& gradient, const Tensor* slots);

// Sets `*found`, which is in device memory, to 1 if any of the plan's parameters is not finite.
void find_non_finite_parameters(const Stream& stream, const Plan& plan, int* found);

}  // namespace fastnn::cuda
