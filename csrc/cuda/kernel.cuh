// The device's side of a Launch.
#pragma once

#include <cuda_runtime.h>

#include "cuda/shared_memory.cuh"

namespace fastnn::cuda {

// Every thread of a kernel that is launched with Launch::overlap calls this before it touches
// global memory. It returns once all earlier work is finished, and lets the next launch begin.
__device__ __forceinline__ void await_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace fastnn::cuda
