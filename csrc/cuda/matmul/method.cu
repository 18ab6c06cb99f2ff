#include "cuda/matmul/method.h"

#include <algorithm>
#include <limits>

namespace fastnn::cuda {
namespace {

// The most terms that one accumulator adds up. Rounding error grows with this, not with k.
constexpr Index kLongestChain = 4096;
constexpr int kLargestCluster = 8;

bool suits_warpgroups(const Card& card, const Matmul& matmul) {
  const Index m = matmul.a.rows, k = matmul.a.cols, n = matmul.b.cols;
  if (card.compiled_for != 90 || matmul.a.dtype != DType::float32) return false;
  // Thin operands are read too few times to repay their conversion. Box coordinates are 32-bit.
  if (std::min({m, k, n}) < 256 || std::max({m, k, n}) > (1 << 30)) return false;
  const Index tiles =
      ceil_div(m, kWarpgroupRows) * ceil_div(n, warpgroup_cols(format_of(matmul.precision)));
  return 5 * tiles >= 2 * card.multiprocessors;
}

bool may_use(const Card& card, const Matmul& matmul, const Tile& tile) {
  if (shared_bytes(tile, 2) > card.shared_bytes) return false;
  if (matmul.a.dtype == DType::float64) return tile.core == Core::float64;
  if (!on_tensor_cores(tile.core)) return tile.core == Core::float32;
  const Precision needed = tile.core == Core::tf32 ? Precision::tf32 : Precision::bf16;
  return card.compiled_for >= 80 && matmul.precision == needed;
}

// Enough parts to keep chains short, but not so many that their sums outweigh the operands.
Index fewest_parts(const Matmul& matmul, const Tile& tile) {
  const Index m = matmul.a.rows, k = matmul.a.cols, n = matmul.b.cols;
  return greatest(1,
                  ceil_div(k, greatest(kLongestChain * tile.slices, m * n / greatest(m + n, 1))));
}

// A rough count of clock cycles, good only for ranking methods.
double cost(const Card& card, const Matmul& matmul, const Method& method) {
  const Index m = matmul.a.rows, k = matmul.a.cols, n = matmul.b.cols;
  const Tile& tile = kTiles[method.tile];
  const Index blocks = ceil_div(m, tile.rows) * ceil_div(n, tile.cols) * method.parts;
  const double area = tile.rows * tile.cols;
  const double rate = on_tensor_cores(tile.core) ? 450 : tile.warp_rows == 64 ? 100 : 50;
  const double stage = tile.depth * std::max(area / rate, (tile.rows + tile.cols) / 8.0);
  const double block = stage * ceil_div(ceil_div(k, tile.depth), method.parts) + area / 8 + 300;
  const double joining = method.parts == 1 ? 0
                         : method.cluster  ? 1000
                                           : 4000 + double(m) * n * method.parts / 300;
  return block * ceil_div(blocks, card.multiprocessors) + joining;
}

int stage_count(const Card& card, const Tile& tile) {
  int stages = kMostStages;
  while (stages > 2 && shared_bytes(tile, stages) * tile.resident > card.shared_bytes) --stages;
  return stages;
}

}  // namespace

Method choose_method(const Card& card, const Matmul& matmul) {
  if (suits_warpgroups(card, matmul)) return {.warpgroups = true};
  Method best{};
  double least_cost = std::numeric_limits<double>::infinity();
  for (int index = 0; index < kTileCount; ++index) {
    const Tile& tile = kTiles[index];
    if (!may_use(card, matmul, tile)) continue;
    const Index fewest = fewest_parts(matmul, tile);
    const Index most = least(ceil_div(matmul.a.cols, tile.depth), 2 * card.multiprocessors);
    for (Index parts = fewest; parts <= greatest(fewest, most); parts *= 2) {
      const bool cluster = card.compiled_for >= 90 && parts > 1 && parts <= kLargestCluster;
      const Method method{false, index, stage_count(card, tile), int(parts), cluster};
      if (const double estimate = cost(card, matmul, method); estimate < least_cost) {
        least_cost = estimate;
        best = method;
      }
    }
  }
  return best;
}

}  // namespace fastnn::cuda
