// Adding up the scores that a loss kernel left.
#pragma once

#include "cuda/ops/loss.h"
#include "cuda/ops/reduce.cuh"

namespace fastnn::cuda {

constexpr int kTotalThreads = 512;

// All threads of a block of kTotalThreads call this, and all get the result.
__device__ __forceinline__ Score total_of(const Score* scores, Index count) {
  Score mine{};
#pragma unroll 4
  for (Index s = threadIdx.x; s < count; s += kTotalThreads) mine += scores[s];
  const auto total = [](double part) { return reduce(part, kTotalThreads, Add{}); };
  return {total(mine.loss),           total(mine.correct),       total(mine.squared_error),
          total(mine.absolute_error), total(mine.gradient_norm), total(mine.penalty)};
}

}  // namespace fastnn::cuda
