// The numbers that a thread moves at once: 16 bytes in one access wherever the address allows.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "plan/tensor.h"

namespace fastnn::cuda {

template <class T>
constexpr int kPackSize = 16 / sizeof(T);

template <class T, int kCount = kPackSize<T>>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  using Number = T;
  static constexpr int kSize = kCount;
  T at[kSize];

  // `whole` says that the numbers are adjacent and aligned. Otherwise they lie `step` apart.
  static __device__ __forceinline__ Pack load(const T* first, bool whole, Index step = 1) {
    Pack pack;
    if (kSize == 1 || whole) {
      pack = *reinterpret_cast<const Pack*>(first);
    } else {
      for (int k = 0; k < kSize; ++k) pack.at[k] = first[k * step];
    }
    return pack;
  }

  __device__ __forceinline__ void store(T* first, bool whole) const {
    if (kSize == 1 || whole) {
      *reinterpret_cast<Pack*>(first) = *this;
    } else {
      for (int k = 0; k < kSize; ++k) first[k] = at[k];
    }
  }

  template <class Combine>
  __device__ __forceinline__ T combined(Combine combine) const {
    T result = at[0];
    for (int k = 1; k < kSize; ++k) result = combine(result, at[k]);
    return result;
  }

  __device__ __forceinline__ bool is_finite() const {
    T zero = 0;
    for (const T value : at) zero += value * T(0);
    return zero == T(0);
  }
};

template <class P>
FASTNN_INLINE bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignof(P) == 0;
}

// These two take any address, and stop after `left` numbers, which may be none or fewer.
template <class T>
__device__ __forceinline__ Pack<T> load_pack(const T* first, Index left) {
  if (left >= kPackSize<T>) return Pack<T>::load(first, is_aligned<Pack<T>>(first));
  Pack<T> pack;
  for (int k = 0; k < kPackSize<T>; ++k) pack.at[k] = k < left ? first[k] : T(0);
  return pack;
}

template <class T>
__device__ __forceinline__ void store_pack(T* first, Index left, const Pack<T>& pack) {
  if (left >= kPackSize<T>) return pack.store(first, is_aligned<Pack<T>>(first));
  for (int k = 0; k < kPackSize<T>; ++k) {
    if (k < left) first[k] = pack.at[k];
  }
}

}  // namespace fastnn::cuda
