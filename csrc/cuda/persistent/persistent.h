// Trains a small network inside one kernel, for up to a thousand steps at a time.
// docs/cuda-persistent.md explains how.
#pragma once

#include <optional>

#include "cuda/runtime.h"

namespace fastnn::cuda {

// Backend::train, or nothing if the network does not suit, in which case nothing has been done.
std::optional<Outcome> train_persistent(const Context& context, const Stream& stream,
                                        const Plan& plan, const Examples& examples,
                                        const Objective& objective, const Training& training);

}  // namespace fastnn::cuda
