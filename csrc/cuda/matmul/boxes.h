// Operands as the copy engine delivers them: boxes of 64 rows of 128 bytes, whose 16-byte pieces
// are swizzled the way that wgmma reads them.
#pragma once

#include "cuda/matmul/pack.cuh"

namespace fastnn::cuda {

constexpr int kBoxRows = 64, kBoxBytes = kBoxRows * 128;

// Coordinates are column, row and plane. Boxes land at multiples of 1,024 bytes.
CUtensorMap map_boxes(const Planes& planes, int box_rows = kBoxRows);

// A wgmma's operand: the lines of consecutive boxes from `first` on, and the `step`th quarter of
// their depth. The rows of a deep box are lines; those of the other kind are depths.
template <bool kDeep>
FASTNN_DEVICE std::uint64_t describe_boxes(const void* first, int step) {
  constexpr std::uint64_t kNextBox = kBoxBytes / 16, kNextEightRows = 1024 / 16, kSwizzle128 = 1;
  // In a cluster, the bits above these name the block.
  const std::uint32_t start =
      ptx::shared_address(first) % (1 << 18) / 16 + step * (kDeep ? 32 : kBoxBytes / 4) / 16;
  return start + (kNextBox << 16 | kNextEightRows << 32 | kSwizzle128 << 62);
}

}  // namespace fastnn::cuda
