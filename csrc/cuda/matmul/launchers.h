// The two families of kernels, as matmul.cu sees them. The result has at least one column.
#pragma once

#include "cuda/matmul/epilogue.cuh"

namespace fastnn::cuda {

std::size_t tiled_workspace_bytes(const Matmul& matmul, const Method& method);
template <class T>
void multiply_tiled(const Stream& stream, const Problem<T>& problem, const Method& method,
                    void* workspace);

std::size_t warpgroup_workspace_bytes(const Card& card, const Matmul& matmul);
void multiply_warpgroups(const Stream& stream, const Matmul& matmul, const Problem<float>& problem,
                         const Method& method, void* workspace);

}  // namespace fastnn::cuda
