// Fetches the rows that a thread will gather next, three cache lines in four turns of its products'
// innermost loops, so that waiting for memory overlaps with arithmetic. A turn takes about ten
// cycles. At a quicker pace the core runs out of room for its misses, and the loop stalls.
#pragma once

#include "cpu/kernels/vector.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The most rows that are gathered at once.
constexpr Index kGatherRows = 264;

// The lines that are still to be fetched. A loop works on a copy, which stays in registers.
struct Lookahead {
  std::uintptr_t next = 0, end = 0;  // addresses in a LineList; `next` moves by parts of an entry

  static FASTNN_INLINE void fetch(std::uintptr_t line) {
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
  }

  FASTNN_INLINE void advance(Index turns = 1) {
    constexpr std::uintptr_t kEntry = sizeof next, kPace = kEntry * 3 / 4;
    for (Index i = 0; i < turns && next < end; ++i, next += kPace)
      fetch(*reinterpret_cast<const std::uintptr_t*>(next - next % kEntry));
  }
};

class LineList {
 public:
  FASTNN_INLINE void clear() { count_ = 0; }

  // Adds some rows, which lie `stride` bytes apart, up to the byte `last` of each. Leaves out what
  // does not fit.
  FASTNN_INLINE void add(const void* data, Index stride, Index last, const Index* rows,
                         Index count) {
    Index used = count_;
    for (Index i = 0; i < count && used < kMostLines; i += kTogether) {
      Addresses starts;
      for (int r = 0; r < kTogether; ++r) starts[r] = rows[least(i + r, count - 1)];
      starts = starts * stride + std::uintptr_t(data);
      // Long rows have pages of their own. Their misses in the TLB are served together here, where
      // each would hold up a product.
      for (int r = 0; r < kTogether && last > 512; ++r) {
        Lookahead::fetch(starts[r]);
        Lookahead::fetch(starts[r] + last);
      }
      for (Index at = 0; at < last + 64 && used < kMostLines; at += 64, used += kTogether) {
        *reinterpret_cast<Addresses*>(lines_ + used) = starts + least(at, last);
      }
    }
    count_ = used;
  }

  FASTNN_INLINE Lookahead lookahead() const {
    return {std::uintptr_t(lines_), std::uintptr_t(lines_ + count_)};
  }

 private:
  static constexpr Index kMostLines = 4096;  // more would push the weights out of L2
  static constexpr int kTogether = 8;
  typedef std::uintptr_t Addresses __attribute__((vector_size(8 * kTogether), aligned(8)));

  alignas(64) std::uintptr_t lines_[kMostLines];
  Index count_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
