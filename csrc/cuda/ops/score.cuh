// Adding up the scores that a loss kernel left.
#pragma once

#include "cuda/ops/loss.h"
#include "cuda/ops/reduce.cuh"

namespace fastnn::cuda {

constexpr int kTotalThreads = 512;

// All threads of a block of kTotalThreads call this, and all get the result.
__device__ __forceinline__ Score total_of(const Score* scores, Index count) {
  Score mine{};
#pragma unroll 8
  for (Index s = threadIdx.x; s < count; s += kTotalThreads) {
    mine.loss += scores[s].loss;
    mine.correct += scores[s].correct;
  }
  return {reduce(mine.loss, kTotalThreads, Add{}), reduce(mine.correct, kTotalThreads, Add{})};
}

}  // namespace fastnn::cuda
