// How a product is computed. The choice is a pure function of the card and the product's shape.
#pragma once

#include <iterator>

#include "cuda/matmul/matmul.h"

namespace fastnn::cuda {

// ---- The tiled kernel, which runs on every card

enum class Core { float32, float64, tf32, bf16 };

// A block computes rows x cols sums, `depth` terms at a time. Its warps divide the rows and the
// columns, and cut each stage's depth into `slices`.
struct Tile {
  Core core;
  int rows, cols, depth;
  int warp_rows, warp_cols, slices;
  int resident;  // blocks that must fit in a multiprocessor's registers
  // What a block adds to its multiprocessor's time, for each stage and once. Fitted on an H100.
  int stage_nanoseconds, block_nanoseconds;
};

// clang-format off
constexpr Tile kTiles[] = {
    {Core::float32, 128, 128, 32, 64, 32, 1, 1, 2670, 6000},
    {Core::float32,  64,  64, 16, 32, 32, 1, 4,  353,  770},
    {Core::float32,  32,  32, 64, 32, 32, 8, 2,  411,   70},
    {Core::float32,  32,  16, 64, 32, 16, 8, 2,  230,    0},
    {Core::float64,  64,  64, 16, 32, 32, 1, 2,  625, 1500},
    {Core::float64,  32,  16, 32, 32, 16, 4, 2,  200,  100},
    {Core::tf32,    128, 128, 32, 64, 64, 1, 2,  652, 3760},
    {Core::tf32,     64,  64, 32, 32, 32, 1, 3,  243,  650},
    {Core::tf32,     64,  32, 64, 32, 32, 4, 2,  320,  360},
    {Core::bf16,    128, 128, 32, 64, 64, 1, 2,  652, 3760},
    {Core::bf16,     64,  64, 32, 32, 32, 1, 3,  243,  650},
    {Core::bf16,     64,  32, 64, 32, 32, 4, 2,  320,  360},
};
// clang-format on
constexpr int kTileCount = int(std::size(kTiles));
constexpr int kMostStages = 4;

FASTNN_INLINE constexpr bool on_tensor_cores(Core core) {
  return core == Core::tf32 || core == Core::bf16;
}

FASTNN_INLINE constexpr int thread_count(const Tile& tile) {
  return 32 * (tile.rows / tile.warp_rows) * (tile.cols / tile.warp_cols) * tile.slices;
}

// The numbers that a stage has room for, for an operand of `lines` rows of a or columns of b. It
// includes the padding of either layout.
FASTNN_INLINE constexpr int panel_size(const Tile& tile, int lines) {
  return lines * tile.depth + int(greatest(lines * (on_tensor_cores(tile.core) ? 4 : 1),  //
                                           2 * tile.depth));
}

// One slice's sums, with their padding.
FASTNN_INLINE constexpr int sums_size(const Tile& tile) { return tile.rows * (tile.cols + 2); }

// The stages' memory is used again for the sums, and then for a share of b's column sums per
// thread.
constexpr std::size_t shared_bytes(const Tile& tile, int stages) {
  const int numbers =
      int(greatest(stages * (panel_size(tile, tile.rows) + panel_size(tile, tile.cols)),
                   tile.slices * sums_size(tile) + thread_count(tile)));
  return std::size_t(numbers) * (tile.core == Core::float64 ? 8 : 4);
}

// ---- The warpgroup kernel, for large float32 products on compute capability 9.0

// How operands reach the tensor cores. `triple` keeps all of float32, as three bf16 terms.
enum class Format { tf32, bf16, triple };

constexpr Format format_of(Precision precision) {
  return precision == Precision::tf32   ? Format::tf32
         : precision == Precision::bf16 ? Format::bf16
                                        : Format::triple;
}

constexpr int kWarpgroupRows = 128;
FASTNN_INLINE constexpr int warpgroup_cols(Format format) {
  return format == Format::triple ? 128 : 256;
}

// ---- The choice

struct Method {
  bool warpgroups;  // if so, only `crosses` applies
  int tile;         // a position in kTiles
  int stages;       // from 2 to kMostStages
  // Blocks that share a tile's depth. Their sums are added in order: within a cluster, or else
  // through the workspace by a second kernel.
  int parts;
  bool cluster;
  // Whether tf32 reads a b that is not deep in place, through registers, rather than from a copy.
  bool crosses = false;
};

Method choose_method(const Card& card, const Matmul& matmul);

// As in matmul.h, for any method that the card can run.
std::size_t workspace_bytes(const Card& card, const Matmul& matmul, const Method& method);
void multiply(const Stream& stream, const Matmul& matmul, const Method& method, void* workspace);

}  // namespace fastnn::cuda
