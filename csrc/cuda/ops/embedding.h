// An embedding stage, both ways. Tensors are contiguous and not empty.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

struct Embedding {
  Tensor inputs, kernel;
  Tensor table;   // as in Stage
  Index outputs;  // of one row
};

// An id that picks no row gives zeros, and sets `*bad_features` (in device memory) to 1.
void embed(const Stream& stream, const Embedding& embedding, const Tensor& out, int* bad_features);

// From the gradient at the outputs to the one at the inputs.
void embedding_slope(const Stream& stream, const Embedding& embedding, const Tensor& delta,
                     const Tensor& out);

// Overwrites the kernel's gradient. `workspace` is aligned to 256 bytes, and may hold anything.
void embedding_gradient(const Stream& stream, const Embedding& embedding, const Tensor& delta,
                        const Tensor& gradient, void* workspace);
std::size_t embedding_workspace(const Embedding& embedding);

}  // namespace fastnn::cuda
