// Fetches the rows that a thread will gather next, one cache line in each turn of its products'
// innermost loops, so that waiting for memory overlaps with arithmetic. A turn takes about ten
// cycles, which is how often one core can draw a line from memory.
#pragma once

#include "cpu/kernels/vector.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The most rows that are gathered at once.
constexpr Index kGatherRows = 264;

// The lines that are still to be fetched. A loop works on a copy, which stays in registers.
struct Lookahead {
  const std::uintptr_t *next = nullptr, *end = nullptr;

  FASTNN_INLINE void advance(int lines = 1) {
    for (int i = 0; i < lines && next < end; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(*next++), 0, 2);
    }
  }
};

class LineList {
 public:
  FASTNN_INLINE void clear() { count_ = 0; }

  // Leaves out what does not fit.
  FASTNN_INLINE void add(const void* row, Index bytes) {
    const auto first = std::uintptr_t(row) & ~std::uintptr_t(63);
    const Index count =
        least(ceil_div(Index(std::uintptr_t(row) - first) + bytes, 64), kMostLines - count_);
    typedef std::uintptr_t Eight __attribute__((vector_size(64), aligned(8)));
    for (Index i = 0; i < count; i += 8) {
      *reinterpret_cast<Eight*>(lines_ + count_ + i) =
          Eight{0, 1, 2, 3, 4, 5, 6, 7} * 64 + (first + 64 * i);
    }
    count_ += count;
  }

  FASTNN_INLINE Lookahead lookahead() const { return {lines_, lines_ + count_}; }

 private:
  static constexpr Index kMostLines = 4096;  // more would push the weights out of L2
  Index count_;
  std::uintptr_t lines_[kMostLines + 8];
};

}  // namespace fastnn::cpu::FASTNN_BUILD
