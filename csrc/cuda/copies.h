// A copy of many arrays in one piece of memory, for undoing an epoch. Needs no CUDA header.
#pragma once

#include <span>

#include "plan/backend.h"

namespace fastnn::cuda {

// Copies contiguous arrays of floats into the bytes of `room`, one after another, or back from
// there.
void copy_all(const Context& context, std::span<const Tensor> arrays, const Tensor& room,
              bool back);

}  // namespace fastnn::cuda
