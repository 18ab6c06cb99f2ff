#include "cuda/matmul/method.h"

#include <algorithm>
#include <limits>

namespace fastnn::cuda {
namespace {

// The most terms that one block adds up. Rounding error grows with this, not with k.
constexpr Index kLongestChain = 4096;
constexpr int kLargestCluster = 8;

bool may_use_warpgroups(const Card& card, const Matmul& matmul) {
  const auto [shortest, longest] = std::minmax({matmul.a.rows, matmul.a.cols, matmul.b.cols});
  // Box coordinates are 32-bit.
  return card.compiled_for == 90 && matmul.a.dtype == DType::float32 &&
         shortest >= kWarpgroupRows && longest <= 1 << 30;
}

bool may_use(const Card& card, const Matmul& matmul, const Tile& tile) {
  if (shared_bytes(tile, 2) > card.shared_bytes) return false;
  if (matmul.a.dtype == DType::float64) return tile.core == Core::float64;
  if (!on_tensor_cores(tile.core)) return tile.core == Core::float32;
  const Precision needed = tile.core == Core::tf32 ? Precision::tf32 : Precision::bf16;
  return card.compiled_for >= 80 && matmul.precision == needed;
}

// Enough parts to keep chains short, but not so many that their sums outweigh the operands.
Index fewest_parts(Index m, Index k, Index n) {
  return greatest(1, ceil_div(k, greatest(kLongestChain, m * n / greatest(m + n, 1))));
}

// As many as there is depth to fill, and room for beside the tile's other resident blocks.
int stage_count(const Card& card, const Tile& tile, Index steps) {
  int stages = int(std::clamp<Index>(steps + 1, 2, kMostStages));
  while (stages > 2 && shared_bytes(tile, stages) * tile.resident > card.shared_bytes) --stages;
  return stages;
}

// The two estimates are good only for ranking methods.
double tiled_nanoseconds(const Card& card, Index m, Index n, Index steps, const Method& method) {
  const Tile& tile = kTiles[method.tile];
  // Clusters of more than two leave some multiprocessors over.
  const Index usable =
      card.multiprocessors - (method.cluster && method.parts > 2 ? card.multiprocessors / 11 : 0);
  const Index each =
      ceil_div(ceil_div(m, tile.rows) * ceil_div(n, tile.cols) * method.parts, usable);
  const double work = double(each) * (steps * tile.stage_nanoseconds + tile.block_nanoseconds);
  const double waiting = double(ceil_div(each, tile.resident)) * (steps * 320 + 2100);
  const double joining = method.cluster      ? 900
                         : method.parts == 1 ? 0
                                             : 2100 + method.parts * (200 + double(m) * n / 1500);
  return work + waiting + joining;
}

double warpgroup_nanoseconds(const Card& card, const Matmul& matmul) {
  const Index m = matmul.a.rows, k = matmul.a.cols, n = matmul.b.cols;
  const Format format = format_of(matmul.precision);
  const int cols = warpgroup_cols(format);
  const Index waves =
      ceil_div(ceil_div(m, 2 * kWarpgroupRows) * ceil_div(n, cols), card.multiprocessors / 2);
  const double per_term = format == Format::bf16 ? 10 : format == Format::tf32 ? 20 : 31;
  const double multiplying = per_term * k + 12 * cols;
  const double finishing = (matmul.finish == Finish::update ? 120 : 70) * cols;
  const double packing =
      format == Format::tf32 ? 0 : 5000 + double(m + n) * k / (format == Format::bf16 ? 500 : 300);
  return packing + multiplying + (waves - 1) * std::max(multiplying, finishing) + finishing / 3 +
         3000;
}

}  // namespace

Method choose_method(const Card& card, const Matmul& matmul) {
  const Index m = matmul.a.rows, k = matmul.a.cols, n = matmul.b.cols;
  const Index fewest = fewest_parts(m, k, n);
  Method best{.warpgroups = true};
  double least_time = may_use_warpgroups(card, matmul) ? warpgroup_nanoseconds(card, matmul)
                                                       : std::numeric_limits<double>::infinity();
  for (int index = 0; index < kTileCount; ++index) {
    const Tile& tile = kTiles[index];
    if (!may_use(card, matmul, tile)) continue;
    const Index depth = ceil_div(k, tile.depth);
    const Index most = greatest(fewest, least(depth, 2 * card.multiprocessors));
    for (Index parts = fewest; parts <= most; parts += parts < kLargestCluster ? 1 : parts) {
      const Index steps = ceil_div(depth, parts);
      const bool cluster = card.compiled_for >= 90 && parts > 1 && parts <= kLargestCluster;
      const Method method{false, index, stage_count(card, tile, steps), int(parts), cluster};
      if (const double time = tiled_nanoseconds(card, m, n, steps, method); time < least_time) {
        least_time = time;
        best = method;
      }
    }
  }
  return best;
}

}  // namespace fastnn::cuda
