// A scan for values that are huge or not finite, at the speed of the cache.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "cpu/threads.h"

// The answer is exact in every instruction set, so the loader may choose.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define FASTNN_WIDEST __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FASTNN_WIDEST
#endif

namespace fastnn::cpu {

// Without its sign, a float is ordered as its bits are, with NaN last. So the difference from the
// limit's bits is negative for every value below it.
template <class Bits, class Real>
FASTNN_WIDEST static bool are_below(const Real* values, Index count, Real limit) {
  constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
  Bits signs = kSign;
#pragma GCC unroll 4
  for (Index i = 0; i < count; ++i)
    signs &= (std::bit_cast<Bits>(values[i]) & ~kSign) - std::bit_cast<Bits>(limit);
  return signs != 0;
}

// Whether every magnitude in a contiguous float32 or float64 tensor is below `limit`.
inline bool are_below(const Tensor& tensor, double limit) {
  const Index count = tensor.rows * tensor.cols;
  std::atomic<bool> below{true};
  run_team({threads_for(double(count) / 8), false, nullptr}, [&](Team& team) {
    team.each(team.size, [&](Index part) {
      const Index first = count * part / team.size, size = count * (part + 1) / team.size - first;
      if (tensor.dtype == DType::float32
              ? !are_below<std::uint32_t>(static_cast<float*>(tensor.data) + first, size,
                                          float(limit))
              : !are_below<std::uint64_t>(static_cast<double*>(tensor.data) + first, size, limit))
        below = false;
    });
  });
  return below;
}

}  // namespace fastnn::cpu
