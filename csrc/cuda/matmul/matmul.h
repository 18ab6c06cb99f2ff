// The one matrix product of the CUDA back end: sums = a @ b, finished while the sums are hot.
//
// A dense layer is three of these:
//
//   forward      a = x        b = kernel      Finish::activate
//   input delta  a = delta    b = kernel^T    Finish::slope
//   parameters   a = x^T      b = delta       Finish::update, or ::gradient
#pragma once

#include <cstddef>

#include "cuda/runtime.h"
#include "cuda/step_state.h"

namespace fastnn::cuda {

enum class Finish {
  activate,  // out = activation(sums + bias)
  slope,     // out = sums * the slope of `activation` at its output `activated`
  gradient,  // out = sums, and bias = the column sums of b
  update,    // as `gradient`, but both go through `rule` into `out` and `bias`
};

// Large products read their operands in a format of the tensor cores, and so convert them first.
// A caller that uses one contiguous matrix (or its transpose) in several products may keep that
// copy between them, and have it written by the product that makes the matrix.
struct Packed {
  void* data = nullptr;  // packed_bytes(), aligned to 256 bytes
  // Whether `data` will match the matrix once the work enqueued so far has run. multiply() keeps
  // this true to life. Clear it when anything else writes the matrix, and before recording a graph.
  bool fresh = false;
};

// All matrices share one float dtype. Any size may be zero.
struct Matmul {
  Tensor a, b;  // m x k and k x n, with any strides
  Tensor out;   // m x n and contiguous; overlaps no other argument
  Precision precision = Precision::full;
  Finish finish = Finish::activate;
  void* bias = nullptr;  // n numbers, or null; unused by Finish::slope

  Activation activation = Activation::linear;
  const void* activated = nullptr;  // like `out`; unread if the activation is linear

  Rule rule = Rule::sgd;
  const void* step = nullptr;        // a StepState of the dtype, in device memory
  void* slots[kMaxSlots] = {};       // like `out`
  void* bias_slots[kMaxSlots] = {};  // like `bias`

  // Optional, and ignored where `data` is null.
  Packed *a_packed = nullptr, *b_packed = nullptr, *out_packed = nullptr;

  // The launch just before this one on the stream writes neither a nor b, so they may be read while
  // it still runs. That launch must be one of fastnn's.
  bool operands_ready = false;
};

inline Tensor transposed(const Tensor& x) {
  return {x.data, x.dtype, x.cols, x.rows, x.col_stride, x.row_stride};
}

// These two read only sizes, strides, dtype, precision and `finish`, and make no CUDA call.
// A smaller product may need more workspace than a larger one, so ask for each that will run.
std::size_t workspace_bytes(const Card& card, const Matmul& matmul);
// The size of a Packed for `operand`, which is matmul.a or matmul.b; 0 if it would not be read.
std::size_t packed_bytes(const Card& card, const Matmul& matmul, const Tensor& operand);

// Only launches kernels, so a graph may record it. `workspace` is aligned to 256 bytes, may hold
// anything, and may be shared by all products on one stream.
void multiply(const Stream& stream, const Matmul& matmul, void* workspace);

}  // namespace fastnn::cuda
