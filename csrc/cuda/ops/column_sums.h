// The sum of each column of a contiguous matrix.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// Allocates from `context` when the matrix is tall.
void column_sums(const Context& context, const Stream& stream, const Tensor& x, const Tensor& out);

// The same in a `workspace` of the caller's, so that it only launches kernels. With `factors`,
// which is like x, it sums their products.
void column_sums(const Stream& stream, const Tensor& x, const Tensor& factors, const Tensor& out,
                 void* workspace);
std::size_t column_sums_workspace(const Card& card, const Tensor& x);

}  // namespace fastnn::cuda
