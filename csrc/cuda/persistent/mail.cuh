// How blocks pass numbers to each other without a barrier.
//
// Each float travels in one 64-bit word with a stamp that names its step, and the receiver reads
// until the stamp is right. Such a word is written and read as a whole, so no fence is needed. No
// word is overwritten early: its next value depends on a reply from every block that reads it.
#pragma once

#include "cuda/persistent/job.h"
#include "cuda/ptx.cuh"

namespace fastnn::cuda::persistent {

// A sender sets the low bit of a stamp to say that the step has failed.
FASTNN_DEVICE unsigned stamp_of(const Job& job, int step) {
  return 2 * (job.steps_before + step + 1);
}

FASTNN_DEVICE void post(const Mailbox& box, int index, const Quad& quad, unsigned stamp) {
  const auto word = [&](int k) { return std::uint64_t(stamp) << 32 | __float_as_uint(quad.at[k]); };
  ptx::store_words(box.fronts + index, word(0), word(1));
  ptx::store_words(box.backs + index, word(2), word(3));
}

// Awaits kCount items at once. Any beyond `last` repeat the first, which is quicker than a branch.
template <int kCount, class Locate, class Use>
FASTNN_DEVICE unsigned receive_some(const Mailbox& box, unsigned stamp, int first, int stride,
                                    int last, Locate&& locate, Use&& use) {
  int indices[kCount];
#pragma unroll
  for (int u = 0; u < kCount; ++u) {
    indices[u] = locate(first + u * stride <= last ? first + u * stride : first);
  }
  std::uint64_t words[kCount][4];
  unsigned different;
  do {
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      ptx::load_words(box.fronts + indices[u], words[u][0], words[u][1]);
      ptx::load_words(box.backs + indices[u], words[u][2], words[u][3]);
    }
    different = 0;
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      for (const std::uint64_t word : words[u]) different |= unsigned(word >> 32) ^ stamp;
    }
  } while (different > 1);
#pragma unroll
  for (int u = 0; u < kCount; ++u) {
    Quad quad;
    for (int k = 0; k < 4; ++k) quad.at[k] = __uint_as_float(unsigned(words[u][k]));
    if (u == 0 || first + u * stride <= last) use(first + u * stride, quad);
  }
  return different;
}

// Waits for items `first`, `first + stride` and so on below `count`, where `first` is below
// `stride`. Item i is the quad at `locate(i)`, and goes to `use(i, quad)`, in order. Returns
// whether any of them is marked as failed.
template <class Locate, class Use>
FASTNN_DEVICE bool receive(const Mailbox& box, unsigned stamp, int first, int stride, int count,
                           Locate&& locate, Use&& use) {
  unsigned failed = 0;
  for (int left = count; first < count; first += kInFlight * stride, left -= kInFlight * stride) {
    const auto some = [&]<int kCount>(std::integral_constant<int, kCount>) {
      failed |= receive_some<kCount>(box, stamp, first, stride, count - 1, locate, use);
    };
    if (left <= stride) {
      some(std::integral_constant<int, 1>{});
    } else if (left <= 2 * stride) {
      some(std::integral_constant<int, 2>{});
    } else if (kInFlight > 4 && left <= 4 * stride) {
      some(std::integral_constant<int, 4>{});
    } else {
      some(std::integral_constant<int, kInFlight>{});
    }
  }
  return failed;
}

// For each i below `count`, adds up the quads that lie `apart` from `start + i` on, one from each
// sender, in a fixed order. One thread then calls `finish(i, sum, failed)`.
template <class Finish>
FASTNN_DEVICE void receive_sums(int warp, const Mailbox& box, unsigned stamp, const Sums& sums,
                                int count, int start, int apart, Finish&& finish) {
  const int lane = threadIdx.x % 32, width = 32 >> sums.split_bits;
  const int part = lane >> (5 - sums.split_bits);
  for (int first = warp * width; first < count; first += kWarps * width) {
    const int i = first + (lane & (width - 1));
    Quad sum = {};
    const bool failed = i < count && receive(
                                         box, stamp, part, 1 << sums.split_bits, sums.senders,
                                         [&](int sender) { return start + i + sender * apart; },
                                         [&](int, const Quad& quad) {
                                           for (int k = 0; k < 4; ++k) sum.at[k] += quad.at[k];
                                         });
    const bool any_failed = __any_sync(~0u, failed);
#pragma unroll
    for (int other = 16; other > 0; other /= 2) {
      if (other < width) break;
      for (float& value : sum.at) value += __shfl_xor_sync(~0u, value, other);
    }
    if (part == 0 && i < count) finish(i, sum, any_failed);
  }
}

}  // namespace fastnn::cuda::persistent
