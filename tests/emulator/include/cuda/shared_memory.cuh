// The twin of csrc/cuda/shared_memory.cuh, whose `extern __shared__` g++ cannot compile.
#pragma once

#include <cuda_runtime.h>

namespace fastnn::cuda {

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::dynamic_shared());
}

}  // namespace fastnn::cuda
