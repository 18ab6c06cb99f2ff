// Combining one value from each of several threads, in a fixed order.
#pragma once

#include <cuda_runtime.h>

#include "math/scalar.h"

namespace fastnn::cuda {

constexpr int kWarp = 32;
constexpr int kLargestBlock = 1024;

struct Add {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return a + b;
  }
};

// Passes over NaN.
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ double operator()(double a, double b) const { return fmax(a, b); }
};

struct Smaller {
  __device__ Index operator()(Index a, Index b) const { return least(a, b); }
};

// Combines `value` over each run of `size` threads, which is a power of two and either at most a
// warp or the whole block. All of the block's threads call this, and all get the result.
template <class V, class Combine>
__device__ __forceinline__ V reduce(V value, int size, Combine combine) {
  const auto in_warp = [&](int lanes) {
#pragma unroll 1
    for (int apart = lanes >> 1; apart > 0; apart >>= 1) {
      value = combine(value, __shfl_xor_sync(0xffffffffu, value, apart));
    }
  };
  in_warp(size < kWarp ? size : kWarp);
  if (size > kWarp) {
    __shared__ V of_warp[kLargestBlock / kWarp];
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warp[threadIdx.x & (size / kWarp - 1)];
    __syncthreads();
    in_warp(size / kWarp);
  }
  return value;
}

}  // namespace fastnn::cuda
