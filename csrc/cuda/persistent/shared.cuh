// A block's shared memory, and how rows get there.
#pragma once

#include "cuda/kernel.cuh"
#include "cuda/persistent/job.h"
#include "cuda/ptx.cuh"

namespace fastnn::cuda::persistent {

// Both members come through a shuffle. The compiler then knows that a warp agrees on them, and
// keeps them in registers instead of asking the slow special registers at each use.
struct Shared {
  Quad* quads = static_cast<Quad*>(
      __cvta_shared_to_generic(__shfl_sync(~0u, ptx::shared_address(dynamic_shared<Quad>()), 0)));
  int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

  FASTNN_DEVICE Quad& operator[](int position) const { return quads[position]; }
};

// Starts to copy `rows` rows into `to`, from a matrix whose rows are `stride` floats apart. What
// lies beyond `valid_rows` and `valid_cols` becomes zero.
FASTNN_DEVICE void fetch(const Shared& shared, const Sheet& to, const Divisor& quads, int rows,
                         const float* from, int stride, int valid_rows, int valid_cols) {
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * quads.value; i += kThreads) {
    const int row = quads.divide(i), quad = i - row * quads.value;
    const int valid = row < valid_rows ? valid_cols - 4 * quad : 0;
    const float* source = from + row * stride + 4 * quad;
    const std::uint32_t place = ptx::shared_address(&shared[to.at(row, quad)]);
    if (stride % 4 == 0) {
      ptx::copy_async<16>(place, source, valid > 0 ? 16 : 0);
    } else {
      for (int k = 0; k < 4; ++k) ptx::copy_async<4>(place + 4 * k, source + k, valid > k ? 4 : 0);
    }
  }
}

}  // namespace fastnn::cuda::persistent
