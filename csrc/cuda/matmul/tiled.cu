// Launches the tiled kernel, and adds up the parts that no cluster could.
#include "cuda/matmul/tiled.cuh"

#include <bit>

#include "cuda/matmul/launchers.h"

namespace fastnn::cuda {
namespace {

constexpr int kJoinThreads = 128;

// Each part's sums, then each part's column sums.
template <class T>
struct Parts {
  T *sums, *column_sums;
  int count;
};

// One thread for each number. The grid's last row of blocks finishes the column sums.
template <class T>
__global__ void __launch_bounds__(kJoinThreads)
    join_kernel(const __grid_constant__ Problem<T> problem, Parts<T> parts, int block_cols) {
  await_earlier_kernels();
  const Index m = problem.a.lines, n = problem.b.lines;
  const int block_rows = kJoinThreads / block_cols;
  const unsigned across = unsigned(ceil_div(n, block_cols));
  const Index top = Index(blockIdx.x / across) * block_rows;
  const bool last = top >= m;
  const Region region{last ? 0 : top, Index(blockIdx.x % across) * block_cols,
                      last ? 1 : int(least(m - top, block_rows)), block_cols};
  const T* corner = (last ? parts.column_sums : parts.sums) + region.row * n + region.col;
  const Index stride = last ? n : m * n;
  finish_runs<1, 1>(last ? problem.column_sums : problem.sums, region,
                    {threadIdx.x, kJoinThreads, kJoinThreads},
                    [&](Run<T, 1>& sum, int row, int col) {
                      double total = 0;
#pragma unroll 16
                      for (int part = 0; part < parts.count; ++part) {
                        total += corner[part * stride + row * n + col];
                      }
                      sum.at[0] = T(total);
                    });
}

template <class T>
void join(const Stream& stream, const Problem<T>& problem, const Parts<T>& parts) {
  const Index m = problem.a.lines, n = problem.b.lines;
  const int cols = int(std::bit_ceil(unsigned(least(n, kJoinThreads))));
  const Index down = ceil_div(m, kJoinThreads / cols) + (problem.column_sums.out != nullptr);
  launch(stream, join_kernel<T>,
         {.grid = unsigned(down * ceil_div(n, cols)), .block = kJoinThreads, .overlap = true},
         problem, parts, cols);
}

template <class T>
using Kernel = void (*)(Problem<T>, Division);

template <class T, int kIndex = 0>
Kernel<T> kernel_of(int tile) {
  if constexpr (kIndex < kTileCount) {
    if constexpr (std::is_same_v<T, typename TiledBlock<kIndex>::T>) {
      if (tile == kIndex) return tiled_kernel<kTiles[kIndex].core, kIndex>;
    }
    return kernel_of<T, kIndex + 1>(tile);
  } else {
    return nullptr;
  }
}

bool joins_in_workspace(const Method& method) { return method.parts > 1 && !method.cluster; }

}  // namespace

std::size_t tiled_workspace_bytes(const Matmul& matmul, const Method& method) {
  if (!joins_in_workspace(method)) return 0;
  const Index numbers = method.parts * (matmul.a.rows + 1) * matmul.b.cols;
  return std::size_t(numbers) * (matmul.a.dtype == DType::float64 ? 8 : 4);
}

template <class T>
void multiply_tiled(const Stream& stream, const Problem<T>& problem, const Method& method,
                    void* workspace) {
  const Tile& tile = kTiles[method.tile];
  const Index m = problem.a.lines, n = problem.b.lines;
  const bool joins = joins_in_workspace(method);
  const Division division{
      .tiles_down = unsigned(greatest(1, ceil_div(m, tile.rows))),  // b has column sums regardless
      .tiles_across = unsigned(ceil_div(n, tile.cols)),
      .parts = unsigned(method.parts),
      .part_depth = round_up(ceil_div(problem.depth, method.parts), tile.depth),
      .stages = method.stages,
      .cluster = method.cluster,
      .part_rows = joins ? m : 0};
  const Launch shape{.grid = division.tiles_down * division.tiles_across * division.parts,
                     .block = unsigned(thread_count(tile)),
                     .shared_bytes = shared_bytes(tile, method.stages),
                     .cluster = method.cluster ? division.parts : 1,
                     .overlap = true};
  if (!joins) return launch(stream, kernel_of<T>(method.tile), shape, problem, division);

  T* sums = static_cast<T*>(workspace);
  const Parts<T> parts{sums, sums + method.parts * m * n, method.parts};
  Problem<T> partial = problem;
  partial.sums = storing(parts.sums, n);
  if (problem.column_sums.out) partial.column_sums = storing(parts.column_sums, n);
  launch(stream, kernel_of<T>(method.tile), shape, partial, division);
  join(stream, problem, parts);
}

template void multiply_tiled(const Stream&, const Problem<float>&, const Method&, void*);
template void multiply_tiled(const Stream&, const Problem<double>&, const Method&, void*);

}  // namespace fastnn::cuda
