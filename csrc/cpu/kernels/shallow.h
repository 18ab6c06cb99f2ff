// An update from a batch of a few rows, in one pass over the weights. Tiles would spend more on
// storing so shallow a gradient than on computing it. The results are theirs exactly.
#pragma once

#include "cpu/kernels/product.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Does the job and returns true, if it is such an update.
bool try_shallow_update(const Job& job);

}  // namespace fastnn::cpu::FASTNN_BUILD
