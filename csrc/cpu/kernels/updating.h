// A gradient and its update in one pass over the weights. Tiles would spend more on storing a
// shallow gradient than on computing it, and would leave the multipliers idle while an update takes
// its roots. The results are theirs exactly.
#pragma once

#include "cpu/kernels/product.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Does the job and returns true, if it is such an update.
bool try_updating(const Job& job, Lookahead& lookahead);

}  // namespace fastnn::cpu::FASTNN_BUILD
