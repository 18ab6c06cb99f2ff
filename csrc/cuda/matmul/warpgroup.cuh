// The warpgroup kernel. One block stays on each multiprocessor, and its warps have three jobs:
//
//   fetch     one thread feeds the ring through the copy engine;
//   multiply  two warpgroups turn the ring into a tile of sums, and store them as they are;
//   finish    three warps run the epilogue on that tile while the next one is multiplied.
//
// So the optimizer's memory traffic hides behind the arithmetic.
#pragma once

#include "cuda/kernel.cuh"
#include "cuda/matmul/epilogue.cuh"
#include "cuda/matmul/ring.cuh"

namespace fastnn::cuda {

struct WarpgroupJob {
  BoxedOperand a, b;
  Problem<float> problem;
  // One tile of sums for each block; or null, and they go straight to the result.
  float* scratch;
  int pairs_down, tiles_across;
};

template <Format kFormat>
class WarpgroupBlock {
  using Stages = Ring<kFormat>;
  static constexpr int kRows = kWarpgroupRows, kCols = Stages::kCols;
  static constexpr int kFinishWarps = 3, kSummedCols = 64;
  static constexpr int kHandOver = 1, kAmongFinishers = 2;  // barriers
  // Stages that the tensor cores add up, truncating, before their sums are stored and restarted.
  static constexpr int kChain = 8192 / Stages::kDepth;

  struct Memory {
    typename Stages::Memory ring;
    float column_sums[kFinishWarps][kSummedCols];
  };

 public:
  static constexpr int kThreads = 32 * (kMultiplyWarps + 1 + kFinishWarps);
  static constexpr std::size_t kSharedBytes = sizeof(Memory) + 1024;

  FASTNN_DEVICE explicit WarpgroupBlock(const WarpgroupJob& job)
      : job_(job), memory_(aligned_memory()), tiles_(job.pairs_down * job.tiles_across) {}

  FASTNN_DEVICE void run() const {
    if (threadIdx.x == 0) Stages(memory_.ring).initialize();
    ptx::sync_cluster();
    await_earlier_kernels();
    // Taken from one lane, so that the compiler knows that it is the same in all.
    const int warp = __shfl_sync(~0u, int(threadIdx.x / 32), 0);
    if (warp < kMultiplyWarps) {
      multiply_tiles(warp);
    } else if (warp > kMultiplyWarps) {
      finish_tiles(warp - kMultiplyWarps - 1);
    } else if (threadIdx.x % 32 == 0) {
      fetch_tiles();
    }
    __syncwarp();
    ptx::leave_cluster();
  }

 private:
  struct Corner {
    int row, col;
  };

  static FASTNN_DEVICE Memory& aligned_memory() {
    unsigned char* start = dynamic_shared<unsigned char>();
    return *reinterpret_cast<Memory*>(start + -ptx::shared_address(start) % 1024);
  }

  static FASTNN_DEVICE int first_tile() { return blockIdx.x / kPair; }
  static FASTNN_DEVICE int next_tile(int tile) { return tile + gridDim.x / kPair; }
  FASTNN_DEVICE int stage_count() const {
    return int(ceil_div(job_.problem.depth, Stages::kDepth));
  }

  // Bands of tiles, taken column by column, keep the operands in use within L2.
  FASTNN_DEVICE Corner corner(unsigned tile) const {
    constexpr unsigned kBand = 8;
    const unsigned per_band = kBand * job_.tiles_across, top = tile / per_band * kBand;
    const unsigned height = min(kBand, job_.pairs_down - top);
    return {int((top + tile % per_band % height) * kPair + blockIdx.x % kPair) * kRows,
            int(tile % per_band / height) * kCols};
  }

  FASTNN_DEVICE float* scratch() const { return job_.scratch + Index(blockIdx.x) * kRows * kCols; }

  static FASTNN_DEVICE void hand_over() {
    ptx::sync_threads(kHandOver, 32 * (kMultiplyWarps + kFinishWarps));
  }

  FASTNN_DEVICE void fetch_tiles() const {
    Stages ring(memory_.ring);
    for (int tile = first_tile(); tile < tiles_; tile = next_tile(tile)) {
      const Corner at = corner(tile);
#pragma unroll 1
      for (int stage = 0; stage < stage_count(); ++stage) {
        for (int plane = plane_count(kFormat) - 1; plane >= 0; --plane) {
          ring.fill(job_.a, job_.b, at.row, at.col, stage * Stages::kDepth, plane);
        }
      }
    }
  }

  FASTNN_DEVICE void multiply_tiles(int warp) const {
    const auto multiply = [&](auto deep_a, auto deep_b) {
      Stages ring(memory_.ring);
      for (int tile = first_tile(); tile < tiles_; tile = next_tile(tile)) {
#pragma unroll 1
        for (int done = 0; done < stage_count(); done += kChain) {
          WarpgroupSums<kFormat, decltype(deep_a)::value, decltype(deep_b)::value> sums(ring,
                                                                                        warp / 4);
          sums.accumulate(min(kChain, stage_count() - done));
          if (job_.scratch && done == 0 && tile != first_tile()) hand_over();  // scratch is vacant
          store(sums.at, corner(tile), warp, done > 0);
        }
        if (job_.scratch && next_tile(tile) < tiles_) hand_over();  // scratch is full
      }
    };
    if constexpr (kFormat == Format::tf32) {
      multiply(std::true_type{}, std::true_type{});
    } else {
      with_layouts(job_.a.deep, job_.b.deep, multiply);
    }
    // With nothing left to multiply, each warp finishes its own rows of the last tile.
    if (job_.scratch) {
      __syncwarp();
      const int last = tiles_ - 1 - (tiles_ - 1 - first_tile()) % (gridDim.x / kPair);
      finish_rows<4>(corner(last), 16 * warp, 16, {int(threadIdx.x % 32), 32});
    }
  }

  // Neighbouring lanes trade halves, so that each stores four numbers of one row.
  FASTNN_DEVICE void store(const float (&sums)[kCols / 2], Corner at, int warp, bool add) const {
    const int lane = threadIdx.x % 32;
    const bool odd = lane % 2;
    const int row = 16 * warp + lane / 4, col = odd * 8 + lane % 4 / 2 * 4;
    const Epilogue<float>& e = job_.problem.sums;
    const Index pitch = job_.scratch ? kCols : e.cols;
    float* first = (job_.scratch ? scratch() : e.out + at.row * pitch + at.col) + row * pitch + col;
    const int rows = int(job_.problem.a.lines) - at.row - row, cols = int(e.cols) - at.col - col;
#pragma unroll
    for (int i = 0; i < kCols / 8; ++i) {
      const int down = i % 2 * 8, across = i / 2 * 16;
      const float *left = sums + i / 2 * 8 + i % 2 * 2, *right = left + 4;
      const float x = __shfl_xor_sync(~0u, odd ? left[0] : right[0], 1);
      const float y = __shfl_xor_sync(~0u, odd ? left[1] : right[1], 1);
      Quad<float> quad{
          {odd ? x : left[0], odd ? y : left[1], odd ? right[0] : x, odd ? right[1] : y}};
      if (down < rows && across < cols) {
        float* place = first + down * pitch + across;
        if (add) quad += Quad<float>::load(place);
        quad.store(place);
      }
    }
  }

  FASTNN_DEVICE void finish_tiles(int warp) const {
    const Crew crew{32 * warp + int(threadIdx.x % 32), 32 * kFinishWarps};
    if (job_.problem.column_sums.out) sum_columns(warp, crew);
    if (!job_.scratch) return;
    for (int tile = first_tile(); next_tile(tile) < tiles_; tile = next_tile(tile)) {
      hand_over();
      finish_rows<6>(corner(tile), 0, kRows, crew);
      hand_over();
    }
  }

  template <int kBatch>
  FASTNN_DEVICE void finish_rows(Corner at, int top, int rows, Crew crew) const {
    const Region region{at.row + top, at.col, min(rows, int(job_.problem.a.lines) - at.row - top),
                        kCols};
    const float* sums = scratch() + top * kCols;
    finish<kBatch>(job_.problem.sums, region, crew, [&](auto& run, int row, int col) {
      run = run.load(sums + row * kCols + col);
      if constexpr (kFormat == Format::triple) unscale(run, region.row + row, region.col + col);
    });
  }

  // An infinity does not survive being split, and scaling overflows numbers above 2^96. Both leave
  // a sum that is not finite, which is then computed again from the float32 operands.
  template <int kWidth>
  FASTNN_DEVICE void unscale(Run<float, kWidth>& run, Index row, Index col) const {
    const Problem<float>& p = job_.problem;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      run.at[i] *= 1 / (kTripleScale * kTripleScale);
      if (!isfinite(run.at[i]) && col + i < p.b.lines) {
        double sum = 0;
#pragma unroll 1
        for (int k = 0; k < p.depth && !isnan(sum); ++k) {
          sum += double(*p.a.at(row, k)) * *p.b.at(col + i, k);
        }
        run.at[i] = float(sum);
      }
    }
  }

  // From the float32 operand, while the first tile is multiplied.
  FASTNN_DEVICE void sum_columns(int warp, Crew crew) const {
    constexpr int kAtOnce = 32, kEach = kSummedCols / 32;
    const Problem<float>& p = job_.problem;
    const int lane = threadIdx.x % 32, depth = int(p.depth);
    for (int left = blockIdx.x * kSummedCols; left < p.b.lines; left += gridDim.x * kSummedCols) {
      double totals[kEach] = {};
#pragma unroll 1
      for (int top = warp * kAtOnce; top < depth; top += kFinishWarps * kAtOnce) {
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          const float* from = p.b.at(least(left + 32 * j + lane, p.b.lines - 1), top);
          float sum = 0;
#pragma unroll
          for (int k = 0; k < kAtOnce; ++k) sum += top + k < depth ? from[k * p.b.depth_stride] : 0;
          totals[j] += sum;
        }
      }
#pragma unroll
      for (int j = 0; j < kEach; ++j) memory_.column_sums[warp][32 * j + lane] = float(totals[j]);
      ptx::sync_threads(kAmongFinishers, crew.size);
      finish_runs<1, 1>(p.column_sums, {0, left, 1, kSummedCols}, crew,
                        [&](auto& sum, int, int col) {
                          for (int w = 0; w < kFinishWarps; ++w)
                            sum.at[0] += memory_.column_sums[w][col];
                        });
      ptx::sync_threads(kAmongFinishers, crew.size);
    }
  }

  const WarpgroupJob& job_;
  Memory& memory_;
  int tiles_;  // for each block of a pair
};

template <Format kFormat>
__global__ void __launch_bounds__(WarpgroupBlock<kFormat>::kThreads, 1)
    warpgroup_kernel(const __grid_constant__ WarpgroupJob job) {
  if constexpr (ptx::kHasWgmma) WarpgroupBlock<kFormat>(job).run();
}

}  // namespace fastnn::cuda
