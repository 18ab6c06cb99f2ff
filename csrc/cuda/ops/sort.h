// Sorting keys that are all different.
#pragma once

#include "cuda/runtime.h"

namespace fastnn::cuda {

// Sorts `count` keys into rising order, in either `keys` or `spare`, and returns which.
const Index* sort(const Stream& stream, Index* keys, Index* spare, Index count);

// How many of `count` sorted keys are below `key`.
FASTNN_INLINE Index count_below(const Index* sorted, Index count, Index key) {
  Index low = 0;
  while (low < count) {
    const Index middle = (low + count) >> 1;
    if (sorted[middle] < key) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

}  // namespace fastnn::cuda
