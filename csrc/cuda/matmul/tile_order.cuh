// The order in which blocks take tiles.
#pragma once

#include "cuda/ptx.cuh"

namespace fastnn::cuda {

struct Corner {
  int row, col;
};

// Where tile number `tile` lies in a grid of them. Bands of a few rows, taken column by column,
// keep the operands that are in use at one time within the L2 cache.
FASTNN_DEVICE Corner place_tile(unsigned tile, unsigned down, unsigned across) {
  constexpr unsigned kBand = 8;
  const unsigned per_band = min(kBand, down) * across, top = tile / per_band * kBand;
  const unsigned height = min(kBand, down - top);
  return {int(top + tile % per_band % height), int(tile % per_band / height)};
}

}  // namespace fastnn::cuda
