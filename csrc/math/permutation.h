// A seeded shuffle that is computed one position at a time. It needs no memory, and gives the
// same order on every device and thread count.
//
// It is a Feistel network over pairs (high, low), whose range just covers the count. A value
// that lands past the count goes through again, which keeps the map one-to-one.
#pragma once

#include "math/random.h"

namespace fastnn::math {

struct Permutation {
  static constexpr int kRounds = 6;
  Index count;  // 0 keeps the order
  int low_bits;
  std::uint32_t high_size;
  std::uint32_t keys[kRounds];
};

FASTNN_INLINE Permutation make_permutation(Index count, std::uint64_t seed) {
  // Halves of fewer than 4 bits mix too slowly, so a small count walks a range of 256.
  Permutation p{count, 4, 0, {}};
  while ((Index(1) << (2 * p.low_bits + 1)) < count) ++p.low_bits;
  p.high_size = std::uint32_t(greatest(16, ceil_div(count, Index(1) << p.low_bits)));
  for (int round = 0; round < Permutation::kRounds; ++round)
    p.keys[round] = std::uint32_t(split_mix(seed, round) >> 32);
  return p;
}

// Only the top bits of the result are well mixed.
FASTNN_INLINE std::uint32_t scramble(std::uint32_t value, std::uint32_t key) {
  const std::uint32_t x = (value + key) * 0x9e3779b1u;
  return (x ^ (x >> 15)) * 0x85ebca6bu;
}

FASTNN_INLINE void split(const Permutation& p, Index position, std::uint32_t& high,
                         std::uint32_t& low) {
  high = std::uint32_t(position >> p.low_bits);
  low = std::uint32_t(position - (Index(high) << p.low_bits));
}

FASTNN_INLINE void mix(const Permutation& p, int round, std::uint32_t& high, std::uint32_t& low) {
  if (round % 2) {
    low ^= scramble(high, p.keys[round]) >> (32 - p.low_bits);
  } else {
    high += std::uint32_t((std::uint64_t(scramble(low, p.keys[round])) * p.high_size) >> 32);
    high -= high >= p.high_size ? p.high_size : 0;
  }
}

FASTNN_INLINE Index join(const Permutation& p, std::uint32_t high, std::uint32_t low) {
  return (Index(high) << p.low_bits) | low;
}

// Permutes the whole range of pairs, so the result may be past the count.
FASTNN_INLINE Index permute_range(const Permutation& p, Index position) {
  std::uint32_t high, low;
  split(p, position, high, low);
  for (int round = 0; round < Permutation::kRounds; round += 2) {
    mix(p, round, high, low);
    mix(p, round + 1, high, low);
  }
  return join(p, high, low);
}

FASTNN_INLINE Index permute(const Permutation& p, Index position) {
  if (p.count == 0) return position;
  do {
    position = permute_range(p, position);
  } while (position >= p.count);
  return position;
}

}  // namespace fastnn::math
