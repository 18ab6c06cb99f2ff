// Dropout, both ways. Its masks are computed again from their counters, and never stored.
#pragma once

#include <cstdint>

#include "cuda/runtime.h"

namespace fastnn::cuda {

// Which masks some rows get.
struct Noise {
  // The batch's noise is `seed`, plus the number at `steps` (in device memory) if that is set.
  std::uint64_t seed;
  const Index* steps;
  Index first_row;  // of the batch
};

// out = x * the mask of `stage` * the slope of `activation` at its output `activated`, which is
// unread if that is linear. Tensors are contiguous and not empty.
void drop(const Stream& stream, const Stage& stage, const Noise& noise, const Tensor& x,
          Activation activation, const Tensor& activated, const Tensor& out);

}  // namespace fastnn::cuda
