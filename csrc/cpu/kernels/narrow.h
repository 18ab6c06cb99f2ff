// Both gradients of a dense stage with few outputs, in one pass over its input. The two products
// would each be too shallow or too low to keep the arithmetic busy. The results are theirs exactly.
#pragma once

#include "cpu/kernels/epilogue.h"

namespace fastnn::cpu::FASTNN_BUILD {

// Each output keeps a vector of weights and one of sums in registers.
constexpr int kMostNarrowOutputs = kRegisters * 3 / 8;

// All but `delta` are padded, and have rows of stride 1 and no jumps.
struct NarrowStage {
  Index rows, inputs, outputs;  // at most kSumBlock rows
  Matrix x, delta;
  Matrix kernel;  // outputs x inputs
  Matrix below;   // receives delta @ kernel, times the slope of the activation that gave x
  Activation activation;
  const Epilogue& gradient;  // takes delta.T @ x, and may update the kernel
};

void narrow_backward(const NarrowStage& stage);

}  // namespace fastnn::cpu::FASTNN_BUILD
