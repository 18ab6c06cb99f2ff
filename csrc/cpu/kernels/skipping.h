// A product of dense matrices that skips the zeros of A. It adds the other terms just as tiles do,
// so choosing it changes no result while B is finite.
#pragma once

#include "cpu/kernels/product.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Each term loads one number of A and this many vectors of B. Eight sums in flight keep two FMA
// units busy.
constexpr int kSkippingVectors = 8;
constexpr int kSkippingStrip = kSkippingVectors * kLanes;

// Does the job and returns true, if a sample of A has enough zeros for that to beat tiles.
bool try_skipping_zeros(const Job& job, Workspace& workspace);

}  // namespace fastnn::cpu::FASTNN_BUILD
