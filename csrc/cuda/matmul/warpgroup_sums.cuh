// The arithmetic of the warpgroup kernel: each class is one thread's share of a tile.
//
// accumulate(count) replaces the sums by those of the ring's next `count` stages of depth. Then
// visit(use) calls use(down, across, run) for each run, counting from first_row() and first_col().
#pragma once

#include "cuda/matmul/ring.cuh"

namespace fastnn::cuda {

template <Format kFormat, bool kDeepA, bool kDeepB>
class WarpgroupSums {
  using Stages = Ring<kFormat>;
  static constexpr int kCount = Stages::kCols / 2;

 public:
  FASTNN_DEVICE WarpgroupSums(Stages& ring, int warp) : ring_(ring), warp_(warp) {}

  FASTNN_DEVICE void accumulate(int count) {
    if constexpr (kFormat == Format::triple) {
      accumulate_triples(count);
    } else {
      int previous = 0;
#pragma unroll 1
      for (int done = 0; done < count; ++done) {
        const int stage = ring_.take();
        ptx::begin_products();
        multiply(sums_, stage, stage, done > 0);
        ptx::commit_products();
        ptx::await_products<1>();
        if (done > 0) ring_.release(previous);
        previous = stage;
      }
      ptx::await_products<0>();
      ptx::pin(sums_);
      ring_.release(previous);
    }
  }

  FASTNN_DEVICE int first_row() const { return 16 * warp_ + threadIdx.x % 32 / 4; }
  FASTNN_DEVICE int first_col() const { return threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * 4; }

  // Neighbouring lanes trade halves, so that each has four numbers of one row.
  template <class Use>
  FASTNN_DEVICE void visit(Use&& use) const {
    const bool odd = threadIdx.x % 2;
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      const float *left = sums_ + i / 2 * 8 + i % 2 * 2, *right = left + 4;
      const float x = __shfl_xor_sync(~0u, odd ? left[0] : right[0], 1);
      const float y = __shfl_xor_sync(~0u, odd ? left[1] : right[1], 1);
      use(i % 2 * 8, i / 2 * 16,
          Quad<float>{
              {odd ? x : left[0], odd ? y : left[1], odd ? right[0] : x, odd ? right[1] : y}});
    }
  }

 private:
  FASTNN_DEVICE void multiply(float (&sums)[kCount], int stage_a, int stage_b, bool add) const {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const auto a = describe_boxes<kDeepA>(ring_.box(stage_a, warp_ / 4), step);
      const auto b = describe_boxes<kDeepB>(ring_.box(stage_b, Stages::kBoxesA), step);
      if constexpr (kFormat == Format::tf32) {
        ptx::wgmma_tf32(sums, a, b, add || step > 0);
      } else {
        ptx::wgmma_bf16<kDeepA, kDeepB>(sums, a, b, add || step > 0);
      }
    }
  }

  // Of the nine products of planes, the three left out come to 2^-23 of a term at most. Tensor
  // cores truncate as they add, so they get the small products first and only one stage's depth at
  // a time. The long sum is made with ordinary, rounded additions.
  FASTNN_DEVICE void accumulate_triples(int count) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums_[i] = 0;
    float recent[kCount];
#pragma unroll 1
    for (int done = 0; done < count; ++done) {
      const int low = ring_.take(), middle = ring_.take(), high = ring_.take();
      ptx::begin_products();
      multiply(recent, low, high, false);
      multiply(recent, high, low, true);
      ptx::commit_products();
      multiply(recent, middle, middle, true);
      multiply(recent, middle, high, true);
      multiply(recent, high, middle, true);
      ptx::commit_products();
      ptx::await_products<1>();
      ring_.release(low);
      multiply(recent, high, high, true);
      ptx::commit_products();
      ptx::await_products<1>();
      ring_.release(middle);
      ptx::await_products<0>();
      ptx::pin(recent);
      ring_.release(high);
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums_[i] += recent[i];
    }
  }

  Stages& ring_;
  int warp_;
  float sums_[kCount];
};

// A tf32 wgmma reads shared memory only along the depth, but takes its first operand from registers
// too. So where the product's b is not deep, the kernel is "crossed": it computes the transposed
// tile, b^T @ a^T, and each thread picks its fragments of b^T out of the boxes.
class CrossedSums {
  using Stages = Ring<Format::tf32>;

 public:
  FASTNN_DEVICE CrossedSums(Stages& ring, int warp) : ring_(ring), warp_(warp) {}

  FASTNN_DEVICE void accumulate(int count) {
    const int line = first_col() % kBoxRows, t = threadIdx.x % 4;
    // A row of a box is one depth, and the swizzle turns its 16-byte pieces by the row's number.
    const int near = line / 32 * (kBoxBytes / 2) + t * 128 + (line % 32 * 4 ^ t * 16);
    const int far = (near ^ 4 * 16) + 4 * 128;
    float fragments[2][4];  // one is loaded while the other is multiplied
    int previous = 0;
#pragma unroll 1
    for (int done = 0; done < count; ++done) {
      const int stage = ring_.take();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const unsigned char* rows = ring_.box(stage, warp_ / 4) + step * 8 * 128;
        float (&fragment)[4] = fragments[step % 2];
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          const auto pair =
              Run<float, 2>::load(reinterpret_cast<const float*>(rows + (i ? far : near)));
          fragment[i] = pair.at[0];
          fragment[i + 1] = pair.at[1];
        }
        ptx::pin(fragment);
        ptx::begin_products();
        ptx::wgmma_tf32(sums_, fragment,
                        describe_boxes<true>(ring_.box(stage, Stages::kBoxesA), step),
                        done > 0 || step > 0);
        ptx::commit_products();
        ptx::await_products<1>();
        if (step == 0 && done > 0) ring_.release(previous);
      }
      previous = stage;
    }
    ptx::await_products<0>();
    ptx::pin(sums_);
    ring_.release(previous);
  }

  FASTNN_DEVICE int first_row() const { return threadIdx.x % 4 * 2; }

  // A thread's two lines are neighbours, and those of half a warp fall on different banks.
  FASTNN_DEVICE int first_col() const {
    const int g = threadIdx.x % 32 / 4;
    return warp_ / 2 * 32 + g / 2 % 2 * 16 + warp_ % 2 * 8 + g / 4 * 4 + g % 2 * 2;
  }

  template <class Use>
  FASTNN_DEVICE void visit(Use&& use) const {
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const float* upper = sums_ + i / 2 * 4 + i % 2;
      use(i / 2 * 8 + i % 2, 0, Run<float, 2>{{upper[0], upper[2]}});
    }
  }

 private:
  Stages& ring_;
  int warp_;
  float sums_[128];
};

}  // namespace fastnn::cuda
