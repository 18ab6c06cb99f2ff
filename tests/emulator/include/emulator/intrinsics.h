// CUDA's device functions.
#pragma once

#include <math.h>

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "emulator/device.h"
#include "emulator/language.h"

// Barriers and fences.

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(line, false); }
inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return emulator::block_barrier(line, predicate);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return emulator::block_barrier(line, predicate) > 0;
}
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return emulator::block_barrier(line, !predicate) == 0;
}
inline void __syncwarp(unsigned mask = ~0u) {
  emulator::warp_exchange(emulator::WarpCall::sync, mask, 0, 0);
}

// ThreadSanitizer knows no fences, so every fence is ordered after every earlier one.
inline void __threadfence() {
  emulator::acquire(&gridDim);
  emulator::release(&gridDim);
}
inline void __threadfence_block() { __threadfence(); }
inline void __nanosleep(unsigned) { emulator::pause(); }
[[noreturn]] inline void __trap() { emulator::fail("trap"); }
inline void cudaGridDependencySynchronize() { emulator::await_dependencies(); }
inline void cudaTriggerProgrammaticLaunchCompletion() {}

// Shuffles and votes.

namespace emulator {

inline int lane() { return thread_rank() % 32; }

template <class T>
T shuffle(unsigned mask, T value, int source) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = warp_exchange(WarpCall::shuffle, mask, bits, source).value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) + (source & (width - 1)));
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = emulator::lane(), source = lane ^ (flip & 31);
  return emulator::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = emulator::lane(), source = lane + int(distance & 31);
  return emulator::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int lane = emulator::lane(), source = lane - int(distance & 31);
  return emulator::shuffle(mask, value, source < (lane & -width) ? lane : source);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::warp_exchange(emulator::WarpCall::vote, mask, predicate != 0, 0).ballot;
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

// Atomics, which are relaxed.

namespace emulator {

template <class T, class Change>
T atomic(T* place, Change&& change) {
  const std::atomic_ref<T> word(*place);
  const T old = word.load(std::memory_order_relaxed);
  word.store(change(old), std::memory_order_relaxed);
  return old;
}

}  // namespace emulator

#define EMULATOR_ATOMIC(name, result)                                               \
  template <class T>                                                                \
  T name(T* place, std::type_identity_t<T> value) {                                 \
    return emulator::atomic(place, [&]([[maybe_unused]] T old) { return result; }); \
  }
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicAnd, (old & value))
EMULATOR_ATOMIC(atomicMax, old > value ? old : value)
EMULATOR_ATOMIC(atomicMin, old < value ? old : value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicExch, value)
#undef EMULATOR_ATOMIC

template <class T>
T atomicCAS(T* place, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return emulator::atomic(place, [&](T old) { return old == expected ? value : old; });
}

// Loads and stores with a cache hint.

#define EMULATOR_LOAD(name) \
  template <class T>        \
  T name(const T* place) {  \
    return *place;          \
  }
EMULATOR_LOAD(__ldg)
EMULATOR_LOAD(__ldcg)
EMULATOR_LOAD(__ldcs)
#undef EMULATOR_LOAD

template <class T>
void __stcg(T* place, std::type_identity_t<T> value) {
  *place = value;
}
template <class T>
void __stcs(T* place, std::type_identity_t<T> value) {
  *place = value;
}

inline std::size_t __cvta_generic_to_shared(const void* pointer) {
  return emulator::shared_address(pointer);
}

inline void* __cvta_shared_to_generic(std::size_t address) {
  return emulator::shared_pointer(std::uint32_t(address));
}

// Arithmetic.

inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
inline int __popc(unsigned x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(unsigned(x)); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned(std::uint64_t(a) * b >> 32); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

template <class A, class B>
  requires(std::is_arithmetic_v<A> && std::is_arithmetic_v<B>)
std::common_type_t<A, B> min(A a, B b) {
  using T = std::common_type_t<A, B>;
  return T(b) < T(a) || a != a ? b : a;
}
template <class A, class B>
  requires(std::is_arithmetic_v<A> && std::is_arithmetic_v<B>)
std::common_type_t<A, B> max(A a, B b) {
  using T = std::common_type_t<A, B>;
  return T(b) > T(a) || a != a ? b : a;
}
