// A row of logits, with what softmax needs to know of it.
#pragma once

#include <cfloat>

#include "cuda/ops/rows.cuh"

namespace fastnn::cuda {

template <class P>
struct Logits {
  using T = typename P::Number;
  // It starts finite, so that a masked class (minus infinity) adds 0 and not NaN.
  T largest = T(sizeof(T) == 4 ? -FLT_MAX : -DBL_MAX);
  double running = 0;  // a double, so that long rows keep their accuracy
  CachedRow<P> values;
  T total;  // of exp(logit - largest)

  // One pass finds both: a thread rescales its sum whenever it meets a larger logit.
  __device__ __forceinline__ Logits(const Share<P>& share, const T* matrix)
      : values(share, matrix, 0, [&](int, const P& pack) {
          raise_to(pack.combined(Larger{}));
          running += scaled_exp(pack, 1).combined(Add{});
        }) {
    raise_to(reduce(largest, share.team, Larger{}));
    total = reduce(T(running), share.team, Add{});
  }

  // With a scale of 1 / total, these are probabilities.
  __device__ P scaled_exp(P logits, T scale) const {
    for (T& value : logits.at) value = math::exp(value - largest) * scale;
    return logits;
  }

 private:
  __device__ void raise_to(T value) {
    if (!(value > largest)) return;
    running *= math::exp(largest - value);
    largest = value;
  }
};

}  // namespace fastnn::cuda
