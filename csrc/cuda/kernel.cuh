// The device's side of a Launch.
#pragma once

#include <cuda_runtime.h>

namespace fastnn::cuda {

// The block's Launch::shared_bytes, aligned to 16 bytes at least.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// Every thread of a kernel that is launched with Launch::overlap calls this before it touches
// global memory. It returns once all earlier work is finished, and lets the next launch begin.
__device__ __forceinline__ void await_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace fastnn::cuda
