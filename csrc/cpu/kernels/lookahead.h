// Fetches the rows that a thread will gather next, a few cache lines at a time between the tiles
// of its products, so that waiting for memory overlaps with arithmetic.
#pragma once

#include "cpu/kernels/vector.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The most rows that are gathered at once.
constexpr Index kGatherRows = 264;

class Lookahead {
 public:
  FASTNN_INLINE void clear() { count_ = next_ = 0; }

  FASTNN_INLINE void add(const void* row, Index bytes) {
    const auto first = std::uintptr_t(row);
    runs_[count_++] = {first & ~std::uintptr_t(63), first + bytes};
  }

  // Called before about `cycles` of arithmetic.
  FASTNN_INLINE void advance(Index cycles) {
    // One core draws a line from memory every ten cycles or so, and can wait for a few dozen.
    for (Index lines = least(cycles / 12, 32); lines > 0 && next_ < count_;) {
      Run& run = runs_[next_];
      for (; lines > 0 && run.first < run.end; --lines, run.first += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(run.first), 0, 2);
      }
      next_ += run.first >= run.end;
    }
  }

 private:
  struct Run {
    std::uintptr_t first, end;
  };
  int count_ = 0, next_ = 0;
  Run runs_[2 * kGatherRows];
};

}  // namespace fastnn::cpu::FASTNN_BUILD
