// The numbers that a thread moves at once: 16 bytes in one access wherever the address allows.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "plan/tensor.h"

namespace fastnn::cuda {

template <class T>
constexpr int kPackSize = 16 / sizeof(T);

template <class T, int kSize = kPackSize<T>>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Pack {
  T at[kSize];
};

template <class T, int kSize>
__device__ __forceinline__ bool is_one_access(const T* first, Index step, int count) {
  return step == 1 && count == kSize &&
         reinterpret_cast<std::uintptr_t>(first) % alignof(Pack<T, kSize>) == 0;
}

// `count` numbers that lie `step` apart from `first`, and then `filler`.
template <class T, int kSize = kPackSize<T>>
__device__ __forceinline__ Pack<T, kSize> load_pack(const T* first, Index step, int count,
                                                    T filler = T(0)) {
  if (is_one_access<T, kSize>(first, step, count)) {
    return *reinterpret_cast<const Pack<T, kSize>*>(first);
  }
  Pack<T, kSize> pack;
#pragma unroll
  for (int k = 0; k < kSize; ++k) pack.at[k] = k < count ? first[k * step] : filler;
  return pack;
}

template <class T, int kSize>
__device__ __forceinline__ void store_pack(T* first, Index step, int count,
                                           const Pack<T, kSize>& pack) {
  if (is_one_access<T, kSize>(first, step, count)) {
    *reinterpret_cast<Pack<T, kSize>*>(first) = pack;
    return;
  }
#pragma unroll
  for (int k = 0; k < kSize; ++k) {
    if (k < count) first[k * step] = pack.at[k];
  }
}

// How many of the `left` numbers, which may be negative, go into the next pack.
template <class T>
__device__ __forceinline__ int pack_count(Index left) {
  return int(greatest(0, least(left, kPackSize<T>)));
}

template <class T>
__device__ __forceinline__ bool is_finite(T value) {
  return value - value == T(0);
}

template <class T>
__device__ __forceinline__ bool all_finite(const Pack<T>& pack) {
  T zero = 0;
  for (const T value : pack.at) zero += value * T(0);
  return zero == T(0);
}

}  // namespace fastnn::cuda
