// How blocks pass numbers to each other without a barrier.
//
// Each float travels in one 64-bit word with a stamp that names its step, and the receiver reads
// until the stamp is right. Such a word is written and read as a whole, so no fence is needed, and
// an exchange costs one trip through the L2 cache. No word is overwritten early: its next value
// depends on a reply from every block that reads it.
#pragma once

#include "cuda/persistent/job.h"
#include "cuda/ptx.cuh"

namespace fastnn::cuda::persistent {

// The low bit of a stamp says that the step has failed.
FASTNN_DEVICE unsigned stamp_of(const Job& job, int step) {
  return 2 * (job.steps_before + step + 1);
}

FASTNN_DEVICE std::uint64_t word(float value, unsigned high) {
  return std::uint64_t(high) << 32 | __float_as_uint(value);
}

FASTNN_DEVICE void post(const Mailbox& box, int index, const Quad& quad, unsigned stamp) {
  Quad* first = box.halves + index;
  ptx::store_words(first, word(quad.at[0], stamp), word(quad.at[1], stamp));
  ptx::store_words(first + box.size, word(quad.at[2], stamp), word(quad.at[3], stamp));
}

// Waits for the quads at `index(i)`, for each i that is below `count` and is `first` plus a
// multiple of `stride`. Passes them to `use(i, quad)` in order, and returns whether any is marked
// as failed.
template <class Locate, class Use>
FASTNN_DEVICE bool receive(const Mailbox& box, unsigned stamp, int first, int stride, int count,
                           Locate&& index, Use&& use) {
  unsigned failed = 0;
  for (; first < count; first += kInFlight * stride) {
    std::uint64_t words[kInFlight][4];
    for (;;) {
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        if (first + u * stride >= count) break;
        const Quad* half = box.halves + index(first + u * stride);
        ptx::load_words(half, words[u][0], words[u][1]);
        ptx::load_words(half + box.size, words[u][2], words[u][3]);
      }
      unsigned different = 0;
#pragma unroll
      for (int u = 0; u < kInFlight; ++u) {
        if (first + u * stride >= count) break;
        for (const std::uint64_t word : words[u]) different |= unsigned(word >> 32) ^ stamp;
      }
      if (different > 1) continue;
      failed |= different;
      break;
    }
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      if (first + u * stride >= count) break;
      Quad quad;
      for (int k = 0; k < 4; ++k) quad.at[k] = __uint_as_float(unsigned(words[u][k]));
      use(first + u * stride, quad);
    }
  }
  return failed;
}

// For each i below `count`, adds up the quads that lie `apart` from `start + i` on, one from each
// sender, in a fixed order. One thread then calls `finish(i, sum, failed)`.
template <class Finish>
FASTNN_DEVICE void receive_sums(const Mailbox& box, unsigned stamp, const Sums& sums, int count,
                                int start, int apart, Finish&& finish) {
  const int lane = threadIdx.x % 32, width = 32 >> sums.split_bits;
  const int part = lane >> (5 - sums.split_bits);
  for (int first = threadIdx.x / 32 * width; first < count; first += kWarps * width) {
    const int i = first + (lane & (width - 1));
    Quad sum = {};
    const bool failed = receive(
        box, stamp, part, 1 << sums.split_bits, i < count ? sums.senders : 0,
        [&](int sender) { return start + i + sender * apart; },
        [&](int, const Quad& quad) {
          for (int k = 0; k < 4; ++k) sum.at[k] += quad.at[k];
        });
    for (int other = 16; other >= width; other /= 2) {
      for (float& value : sum.at) value += __shfl_xor_sync(~0u, value, other);
    }
    const bool any_failed = __any_sync(~0u, failed);
    if (part == 0 && i < count) finish(i, sum, any_failed);
  }
}

}  // namespace fastnn::cuda::persistent
