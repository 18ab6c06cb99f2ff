// Adding up scores. All of a block's threads call these, and all get the result.
#pragma once

#include "cuda/ops/loss.h"
#include "cuda/ops/rows.cuh"

namespace fastnn::cuda {

__device__ __forceinline__ Score block_total(const Score& mine) {
  return {reduce(mine.loss, int(blockDim.x), Add{}), reduce(mine.correct, int(blockDim.x), Add{})};
}

// The block of a kernel that calls total_of().
constexpr int kTotalThreads = 512;

__device__ __forceinline__ Score total_of(const Score* scores, Index count) {
  Score mine{};
#pragma unroll 4
  for (Index s = threadIdx.x; s < count; s += kTotalThreads) {
    mine.loss += scores[s].loss;
    mine.correct += scores[s].correct;
  }
  return block_total(mine);
}

}  // namespace fastnn::cuda
