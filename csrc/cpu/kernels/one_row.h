// Products of one row, where there is nothing to reuse and all that matters is to read B in order.
// They give the same bits as the kernels for many rows.
#pragma once

#include "cpu/kernels/product.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Does the job and returns true, if it has so few rows, and its B lies the right way round.
bool try_one_row(const Job& job, Real* scratch);

}  // namespace fastnn::cpu::FASTNN_BUILD
