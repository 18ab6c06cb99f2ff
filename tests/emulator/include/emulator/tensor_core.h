// The arithmetic of Hopper's tensor cores, bit for bit.
#pragma once

#include <cstdint>

namespace emulator {

// To nearest even, as the high bits of a float.
std::uint32_t round_tf32(float x);
std::uint16_t round_bf16(float x);

// What one warp multiplies in one instruction. Operands hold tf32 or bf16 values.
struct WarpProduct {
  static constexpr int kRows = 16, kMostCols = 256, kMostDepth = 16;
  int cols, depth;
  float a[kRows][kMostDepth], b[kMostDepth][kMostCols], c[kRows][kMostCols];

  // c += a @ b. Each entry's products are exact. They and the old entry are cut off 25 bits below
  // the largest exponent among them, added exactly, and the sum is rounded toward zero.
  void accumulate();
};

}  // namespace emulator
