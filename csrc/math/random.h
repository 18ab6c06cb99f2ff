// Random numbers that are computed from counters, so that every device and thread count draws the
// same ones.
#pragma once

#include "math/scalar.h"

namespace fastnn::math {

// Number `count` of the SplitMix64 sequence from `seed`, without its last shift, which leaves the
// high half as it is.
FASTNN_INLINE std::uint64_t split_mix(std::uint64_t seed, std::uint64_t count) {
  std::uint64_t z = seed + (count + 1) * 0x9e3779b97f4a7c15u;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
  return (z ^ (z >> 27)) * 0x94d049bb133111ebu;
}

// Which entries one dropout stage keeps in one row of one batch.
struct DropoutRow {
  std::uint32_t start, stride;

  // `noise` is the batch's, `stream` the stage's, and `row` counts from the start of the batch.
  FASTNN_INLINE DropoutRow(std::uint64_t noise, int stream, Index row) {
    const std::uint64_t bits = split_mix(split_mix(noise, stream), row);
    start = std::uint32_t(bits >> 32);
    stride = std::uint32_t(bits >> 8) | 1;
  }

  // An entry is kept if this is at least dropout_threshold(rate). U is std::uint32_t, or a vector
  // of them.
  template <class U>
  FASTNN_INLINE U draw(U column) const {
    U x = column * stride + start;
    x = (x ^ (x >> 16)) * 0x9e3779b1u;
    return (x ^ (x >> 15)) * 0x85ebca6bu;
  }
};

FASTNN_INLINE std::uint32_t dropout_threshold(double rate) {
  return std::uint32_t(rate * 4294967296.0);
}

}  // namespace fastnn::math
