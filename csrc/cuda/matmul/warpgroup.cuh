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
#include "cuda/matmul/tile_order.cuh"
#include "cuda/matmul/warpgroup_sums.cuh"

namespace fastnn::cuda {

struct WarpgroupJob {
  BoxedOperand a, b;  // exchanged, where the kernel is crossed
  Problem<float> problem;
  // One tile of sums for each block; or null, and they go straight to the result.
  float* scratch;
  int pairs_down, tiles_across;  // along the lines of this a and of this b
};

template <Format kFormat, bool kCrossed>
class WarpgroupBlock {
  using Stages = Ring<kFormat>;
  static constexpr int kRows = kCrossed ? Stages::kCols : kWarpgroupRows;
  static constexpr int kCols = kCrossed ? kWarpgroupRows : Stages::kCols;
  static constexpr int kFinishWarps = 3, kFetchWarp = kMultiplyWarps + kFinishWarps;
  static constexpr int kBatch = 4;
  static constexpr int kHandOver = 1, kAmongFinishers = 2;  // barriers
  // Stages that the tensor cores add up, truncating, before their sums are stored and restarted.
  static constexpr int kChain = 8192 / Stages::kDepth;

  struct Memory {
    typename Stages::Memory ring;
    float column_sums[kFinishWarps][32];
  };

 public:
  static constexpr int kThreads = 32 * (kFetchWarp + 1);
  static constexpr std::size_t kSharedBytes = sizeof(Memory) + 1024;

  FASTNN_DEVICE explicit WarpgroupBlock(const WarpgroupJob& job)
      : job_(job), memory_(aligned_memory()), tiles_(job.pairs_down * job.tiles_across) {}

  FASTNN_DEVICE void run() const {
    if (threadIdx.x == 0) Stages(memory_.ring).initialize();
    ptx::sync_cluster();
    await_earlier_kernels();
    // Taken from one lane, so that the compiler knows that it is the same in all.
    const int warp = __shfl_sync(~0u, int(threadIdx.x / 32), 0);
    if (warp == kFetchWarp) {
      if (threadIdx.x % 32 == 0) fetch_tiles();
    } else {
      if (warp < kMultiplyWarps) {
        multiply_tiles(warp);
      } else if (job_.problem.column_sums.out) {
        sum_columns(warp - kMultiplyWarps);
      }
      if (job_.scratch) finish_tiles(warp);
    }
    __syncwarp();
    ptx::leave_cluster();
  }

 private:
  static FASTNN_DEVICE Memory& aligned_memory() {
    unsigned char* start = dynamic_shared<unsigned char>();
    return *reinterpret_cast<Memory*>(start + -ptx::shared_address(start) % 1024);
  }

  static FASTNN_DEVICE int first_tile() { return blockIdx.x / kPair; }
  static FASTNN_DEVICE int next_tile(int tile) { return tile + gridDim.x / kPair; }
  FASTNN_DEVICE int stage_count() const {
    return int(ceil_div(job_.problem.depth, Stages::kDepth));
  }

  // Of wgmma's two operands.
  FASTNN_DEVICE Corner first_lines(int tile) const {
    const Corner pair = place_tile(tile, job_.pairs_down, job_.tiles_across);
    return {int(pair.row * kPair + blockIdx.x % kPair) * kWarpgroupRows, pair.col * Stages::kCols};
  }

  // Where the tile lies in the result.
  FASTNN_DEVICE Corner corner(int tile) const {
    const Corner at = first_lines(tile);
    return kCrossed ? Corner{at.col, at.row} : at;
  }

  FASTNN_DEVICE float* scratch() const { return job_.scratch + Index(blockIdx.x) * kRows * kCols; }

  static FASTNN_DEVICE void hand_over() { ptx::sync_threads(kHandOver, 32 * kFetchWarp); }

  FASTNN_DEVICE void fetch_tiles() const {
    Stages ring(memory_.ring);
    for (int tile = first_tile(); tile < tiles_; tile = next_tile(tile)) {
      const Corner at = first_lines(tile);
#pragma unroll 1
      for (int stage = 0; stage < stage_count(); ++stage) {
        for (int plane = plane_count(kFormat) - 1; plane >= 0; --plane) {
          ring.fill(job_.a, job_.b, at.row, at.col, stage * Stages::kDepth, plane);
        }
      }
    }
  }

  FASTNN_DEVICE void multiply_tiles(int warp) const {
    if constexpr (kCrossed) {
      multiply_tiles<CrossedSums>(warp);
    } else if constexpr (kFormat == Format::tf32) {
      multiply_tiles<WarpgroupSums<kFormat, true, true>>(warp);
    } else {
      with_layouts(job_.a.deep, job_.b.deep, [&](auto deep_a, auto deep_b) {
        multiply_tiles<WarpgroupSums<kFormat, decltype(deep_a)::value, decltype(deep_b)::value>>(
            warp);
      });
    }
  }

  template <class Sums>
  FASTNN_DEVICE void multiply_tiles(int warp) const {
    Stages ring(memory_.ring);
    for (int tile = first_tile(); tile < tiles_; tile = next_tile(tile)) {
#pragma unroll 1
      for (int done = 0; done < stage_count(); done += kChain) {
        Sums sums(ring, warp);
        sums.accumulate(min(kChain, stage_count() - done));
        if (job_.scratch && done == 0 && tile != first_tile()) hand_over();  // scratch is vacant
        store(sums, corner(tile), done > 0);
      }
      if (job_.scratch && next_tile(tile) < tiles_) hand_over();  // scratch is full
    }
  }

  template <class Sums>
  FASTNN_DEVICE void store(const Sums& sums, Corner at, bool add) const {
    const Epilogue<float>& e = job_.problem.sums;
    const Corner own{sums.first_row(), sums.first_col()};
    const Index pitch = job_.scratch ? kCols : e.cols;
    float* first = job_.scratch ? scratch() : e.out + at.row * pitch + at.col;
    first += own.row * pitch + own.col;
    const int rows = int(job_.problem.a.lines) - at.row - own.row;
    const int cols = int(e.cols) - at.col - own.col;
    sums.visit([&](int down, int across, auto run) {
      if (down >= rows || across >= cols) return;
      float* place = first + down * pitch + across;
      if (add) run += run.load(place);
      run.store(place);
    });
  }

  // With nothing left to multiply, the multiplying warps help with the last tile.
  FASTNN_DEVICE void finish_tiles(int warp) const {
    const int last = tiles_ - 1 - (tiles_ - 1 - first_tile()) % (gridDim.x / kPair);
#pragma unroll 1
    for (int tile = warp < kMultiplyWarps ? last : first_tile();; tile = next_tile(tile)) {
      const unsigned busy = tile == last ? 0 : 32 * kMultiplyWarps;
      const Corner at = corner(tile);
      const Region region{at.row, at.col, min(kRows, int(job_.problem.a.lines) - at.row), kCols};
      hand_over();
      finish<kBatch>(job_.problem.sums, region, {threadIdx.x - busy, 32 * kFetchWarp - busy, 32},
                     [&](auto& run, int row, int col) {
                       run = run.load(scratch() + row * kCols + col);
                       if constexpr (kFormat == Format::triple) {
                         unscale(run, at.row + row, at.col + col);
                       }
                     });
      if (tile == last) return;
      hand_over();
    }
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

  // From the float32 operand, while the first tile is multiplied. Each lane has one column.
  FASTNN_DEVICE void sum_columns(int warp) const {
    constexpr int kAtOnce = 64;
    const Problem<float>& p = job_.problem;
    const int lane = threadIdx.x % 32, depth = int(p.depth);
    const Crew crew{unsigned(32 * warp + lane), 32 * kFinishWarps, 32};
    for (int left = 32 * blockIdx.x; left < p.b.lines; left += 32 * gridDim.x) {
      double total = 0;
#pragma unroll 1
      for (int top = warp * kAtOnce; top < depth; top += kFinishWarps * kAtOnce) {
        const float* from = p.b.at(least(left + lane, p.b.lines - 1), top);
        float terms[kAtOnce], sum = 0;
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k, from += p.b.depth_stride) {
          terms[k] = k < depth - top ? *from : 0;
        }
#pragma unroll
        for (int k = 0; k < kAtOnce; ++k) sum += terms[k];
        total += sum;
      }
      memory_.column_sums[warp][lane] = float(total);
      ptx::sync_threads(kAmongFinishers, crew.size);
      finish_runs<1, 1>(p.column_sums, {0, left, 1, 32}, crew, [&](auto& sum, int, int col) {
        for (int w = 0; w < kFinishWarps; ++w) sum.at[0] += memory_.column_sums[w][col];
      });
      ptx::sync_threads(kAmongFinishers, crew.size);
    }
  }

  const WarpgroupJob& job_;
  Memory& memory_;
  int tiles_;  // for each block of a pair
};

template <Format kFormat, bool kCrossed>
__global__ void __launch_bounds__(WarpgroupBlock<kFormat, kCrossed>::kThreads, 1)
    warpgroup_kernel(const __grid_constant__ WarpgroupJob job) {
  if constexpr (ptx::kHasWgmma) WarpgroupBlock<kFormat, kCrossed>(job).run();
}

}  // namespace fastnn::cuda
