// The shared memory whose size is chosen at launch.
#pragma once

#include <cuda_runtime.h>

namespace fastnn::cuda {

// The block's Launch::shared_bytes, aligned to 16 bytes at least.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

}  // namespace fastnn::cuda
