// The tiled kernel. A block streams panels of both operands through a ring of stages in shared
// memory, leaves its sums there, adds those of its slices and of its cluster, and finishes them.
#pragma once

#include "cuda/kernel.cuh"
#include "cuda/matmul/cores.cuh"
#include "cuda/matmul/epilogue.cuh"
#include "cuda/matmul/panel.cuh"
#include "cuda/matmul/tile_order.cuh"

namespace fastnn::cuda {

// How the blocks divide a product.
struct Division {
  unsigned tiles_down, tiles_across, parts;
  Index part_depth;
  int stages;
  bool cluster;
  // Without a cluster, part p writes its rows p * part_rows lower, and its column sums in row p.
  Index part_rows;
};

template <int kIndex>
class TiledBlock {
  static constexpr Core kCore = kTiles[kIndex].core;
  static constexpr int kRows = kTiles[kIndex].rows, kCols = kTiles[kIndex].cols;
  static constexpr int kWarpRows = kTiles[kIndex].warp_rows, kWarpCols = kTiles[kIndex].warp_cols;
  static constexpr int kDepth = kTiles[kIndex].depth, kSlices = kTiles[kIndex].slices;
  static constexpr int kSizeA = panel_size(kTiles[kIndex], kRows);
  static constexpr int kStageSize = kSizeA + panel_size(kTiles[kIndex], kCols);
  static constexpr int kSumsSize = sums_size(kTiles[kIndex]);

 public:
  using T = std::conditional_t<kCore == Core::float64, double, float>;
  static constexpr int kThreads = thread_count(kTiles[kIndex]);
  static constexpr int kResident = kTiles[kIndex].resident;
  static constexpr bool kBuilt = ptx::kHasMma || !on_tensor_cores(kCore);

  FASTNN_DEVICE TiledBlock(const Problem<T>& problem, const Division& division)
      : problem_(problem), division_(division), part_(blockIdx.x % division.parts) {
    const Corner tile =
        place_tile(blockIdx.x / division.parts, division.tiles_down, division.tiles_across);
    row_ = Index(tile.row) * kRows;
    col_ = Index(tile.col) * kCols;
    sums_columns_ = problem.column_sums.out && row_ == 0;
  }

  FASTNN_DEVICE void run() const {
    with_layouts(problem_.a.deep, problem_.b.deep, [&](auto deep_a, auto deep_b) {
      accumulate<decltype(deep_a)::value, decltype(deep_b)::value>();
    });
    if (reads_early()) await_earlier_kernels();
    __syncthreads();
    if constexpr (ptx::kHasClusters) {
      if (division_.cluster) {
        merge_slices();
        ptx::sync_cluster();
      }
    }
    finish_sums();
    if constexpr (ptx::kHasClusters) {
      if (division_.cluster) ptx::leave_cluster();
    }
  }

 private:
  using Arithmetic =
      std::conditional_t<on_tensor_cores(kCore), MmaCore<kCore == Core::bf16, kWarpRows, kWarpCols>,
                         FmaCore<T, kWarpRows, kWarpCols>>;
  // The threads that share each column of b when they add it up.
  static constexpr int kShares = kThreads / kCols;
  // Runs that a thread has in flight in the epilogue. Older cards would spill with as many.
  static constexpr int kInFlight = (ptx::kArchitecture >= 90 ? 16 : 8) / sizeof(T);
  static constexpr int kBatch = kRows * kCols < 16 * kThreads ? 1 : kInFlight;

  // Launches overlap only from compute capability 9.0.
  FASTNN_DEVICE bool reads_early() const {
    return ptx::kArchitecture >= 90 && problem_.operands_ready;
  }

  static FASTNN_DEVICE T* sums_at(int slice, int row, int col) {
    return dynamic_shared<T>() + slice * kSumsSize + padded<kCols, Arithmetic::kSumsGap>(row, col);
  }
  static FASTNN_DEVICE T* column_sums_at(int share, int col) {
    return dynamic_shared<T>() + kSlices * kSumsSize + share * kCols + col;
  }

  static FASTNN_DEVICE void await_stage(int stages) {
    static_assert(kMostStages == 4);
    stages == 4   ? ptx::await_copies<2>()
    : stages == 3 ? ptx::await_copies<1>()
                  : ptx::await_copies<0>();
    __syncthreads();
  }

  template <bool kDeepA, bool kDeepB>
  FASTNN_DEVICE void accumulate() const {
    using PanelA = Panel<T, kRows, kDepth, Arithmetic::kDeepGap, kDeepA, kThreads>;
    using PanelB = Panel<T, kCols, kDepth, Arithmetic::kDeepGap, kDeepB, kThreads>;
    constexpr int kWarpsAcross = kCols / kWarpCols, kWarpsDown = kRows / kWarpRows;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int warp_col = warp % kWarpsAcross * kWarpCols;
    const int warp_row = warp / kWarpsAcross % kWarpsDown * kWarpRows;
    const int slice = warp / (kWarpsAcross * kWarpsDown);
    const Place place = Arithmetic::place(lane);
    const int depth = slice * (kDepth / kSlices) + place.depth;
    T* panels = dynamic_shared<T>();
    const T* mine_a = panels + PanelA::offset(warp_row + place.row, depth);
    const T* mine_b = panels + kSizeA + PanelB::offset(warp_col + place.col, depth);

    const Index start = part_ * division_.part_depth;
    int unfetched = int(greatest(0, least(problem_.depth - start, division_.part_depth)));
    const int count = (unfetched + kDepth - 1) / kDepth, stages = division_.stages;
    // Moves to the next stage of the ring, and returns how far that is.
    const auto advance = [&](int& stage) {
      stage = stage + 1 == stages ? 0 : stage + 1;
      return stage ? kStageSize : (1 - stages) * kStageSize;
    };
    PanelA a(problem_.a, row_, start, panels);
    PanelB b(problem_.b, col_, start, panels + kSizeA);
    Arithmetic core;
    T column_sum = 0;
    // The fence drops what the L1 cache still holds of the operands' earlier contents.
    reads_early() ? __threadfence() : await_earlier_kernels();
#pragma unroll 1
    for (int done = 1 - stages, stage = 0, vacant = 0; done < count; ++done) {
      if (done >= 0) await_stage(stages);
      if (unfetched > 0) {
        const int onward = advance(vacant);
        a.fetch(min(unfetched, kDepth), onward);
        b.fetch(min(unfetched, kDepth), onward);
        unfetched -= kDepth;
      }
      ptx::commit_copies();
      if (done < 0) continue;
      if (sums_columns_) column_sum += sum_share<PanelB>(panels + stage * kStageSize + kSizeA);
      multiply_slice<PanelA, PanelB>(core, mine_a, mine_b);
      const int onward = advance(stage);
      mine_a += onward;
      mine_b += onward;
    }

    __syncthreads();
    const Place own = Arithmetic::first_sum(lane);
    T* first = sums_at(slice, warp_row + own.row, warp_col + own.col);
    core.visit([&](int down, int across, const Quad<T>& sums) {
      sums.store(first + padded<kCols, Arithmetic::kSumsGap>(down, across));
    });
    *column_sums_at(0, threadIdx.x) = column_sum;
  }

  template <class PanelA, class PanelB>
  static FASTNN_DEVICE void multiply_slice(Arithmetic& core, const T* a, const T* b) {
#pragma unroll
    for (int depth = 0; depth < kDepth / kSlices; depth += Arithmetic::kStep) {
      T rows[Arithmetic::kDown][4][4], cols[Arithmetic::kAcross][4][4];
#pragma unroll
      for (int i = 0; i < Arithmetic::kDown; ++i) {
        PanelA::read(a + PanelA::offset(32 * i, depth), rows[i]);
      }
#pragma unroll
      for (int j = 0; j < Arithmetic::kAcross; ++j) {
        PanelB::read(b + PanelB::offset(Arithmetic::kColsPerSquare * j, depth), cols[j]);
      }
      core.step(rows, cols);
    }
  }

  // This thread's share of one column of a panel.
  template <class PanelB>
  static FASTNN_DEVICE T sum_share(const T* panel) {
    constexpr int kLength = kDepth / kShares;
    static_assert(kLength % 4 == 0);
    const T* first = panel + PanelB::offset(threadIdx.x % kCols, threadIdx.x / kCols * kLength);
    T sum = 0;
#pragma unroll
    for (int depth = 0; depth < kLength; ++depth) sum += first[PanelB::offset(0, depth)];
    return sum;
  }

  // The sum of kCount runs that lie `stride` apart.
  template <int kCount, int kWidth>
  static FASTNN_DEVICE Run<T, kWidth> add_up(const T* first, int stride) {
    auto sum = Run<T, kWidth>::load(first);
#pragma unroll
    for (int i = 1; i < kCount; ++i) sum += Run<T, kWidth>::load(first + i * stride);
    return sum;
  }

  // Leaves the block's totals in the first slice and the first share, for its peers to read.
  FASTNN_DEVICE void merge_slices() const {
    if constexpr (kSlices > 1) {
#pragma unroll 4
      for (unsigned i = 4 * threadIdx.x; i < kRows * kCols; i += 4 * kThreads) {
        T* first = sums_at(0, i / kCols, i % kCols);
        add_up<kSlices, 4>(first, kSumsSize).store(first);
      }
    }
    if (sums_columns_ && threadIdx.x < kCols) {
      T* first = column_sums_at(0, threadIdx.x);
      add_up<kShares, 1>(first, kCols).store(first);
    }
  }

  // The finished sum of which `first` is this block's first piece.
  template <int kCount, int kWidth>
  FASTNN_DEVICE void gather(Run<T, kWidth>& sum, const T* first, int stride) const {
    if constexpr (ptx::kHasClusters) {
      if (division_.cluster) {
        const int parts = division_.parts;
#pragma unroll 1
        for (int part = 0; part < parts; part += 4) {
          Run<T, kWidth> pieces[4] = {};
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (part + i < parts) pieces[i] = Run<T, kWidth>::load(ptx::in_block(first, part + i));
          }
#pragma unroll
          for (int i = 0; i < 4; ++i) sum += pieces[i];
        }
        return;
      }
    }
    sum = add_up<kCount, kWidth>(first, stride);
  }

  // The blocks of a cluster divide the tile's rows among them.
  FASTNN_DEVICE void finish_sums() const {
    const bool cluster = division_.cluster;
    const int share = cluster ? (kRows + division_.parts - 1) / division_.parts : kRows;
    const int top = cluster ? part_ * share : 0;
    const int rows = min(share, int(least(problem_.a.lines - row_, kRows)) - top);
    const Crew crew{threadIdx.x, kThreads, kThreads};
    finish<kBatch>(problem_.sums, {row_ + top + part_ * division_.part_rows, col_, rows, kCols},
                   crew, [&](auto& sum, int row, int col) {
                     gather<kSlices>(sum, sums_at(0, top + row, col), kSumsSize);
                   });
    if (sums_columns_ && top == 0) {
      // The last threads take these, since the first have the most of a small tile.
      finish_runs<1, 1>(
          problem_.column_sums, {part_, col_, 1, kCols},
          {kThreads - 1 - crew.rank, kThreads, kThreads},
          [&](auto& sum, int, int col) { gather<kShares>(sum, column_sums_at(0, col), kCols); });
    }
  }

  const Problem<T>& problem_;
  const Division& division_;
  int part_;
  Index row_, col_;
  bool sums_columns_;
};

// The core is in the name for the sake of profiles and disassembly.
template <Core, int kIndex, class Block = TiledBlock<kIndex>>
__global__ void __launch_bounds__(Block::kThreads, Block::kResident)
    tiled_kernel(const __grid_constant__ Problem<typename Block::T> problem,
                 const __grid_constant__ Division division) {
  if constexpr (Block::kBuilt) Block(problem, division).run();
}

}  // namespace fastnn::cuda
