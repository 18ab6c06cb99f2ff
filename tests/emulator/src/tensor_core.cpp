#include "emulator/tensor_core.h"

#include <algorithm>
#include <bit>
#include <cmath>

// The loops over columns are written to vectorize.
#pragma GCC optimize("O3", "no-trapping-math")

namespace emulator {
namespace {

constexpr std::uint32_t kNan = 0x7fffffff;
constexpr int kNoExponent = -1000, kKeptBits = 25;

std::uint32_t round_off(float x, int bits) {
  const auto word = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t low = (1u << bits) - 1;
  return (x != x ? kNan : word + low / 2 + (word >> bits & 1)) & ~low;
}

// Subnormals count as having the least normal exponent.
inline int exponent(float x) {
  const int field = __builtin_bit_cast(std::uint32_t, x) >> 23 & 255;
  return x == 0 ? kNoExponent : (field ? field : 1) - 127;
}

inline double power_of_two(int exponent) {
  return __builtin_bit_cast(double, std::uint64_t(exponent + 1023) << 52);
}

float toward_zero(double x) {
  if (std::abs(x) >= 0x1p128) return float(x);
  const auto nearest = float(x);
  const auto word = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>(word - (std::abs(nearest) > std::abs(x)));
}

}  // namespace

std::uint32_t round_tf32(float x) { return round_off(x, 13); }
std::uint16_t round_bf16(float x) { return std::uint16_t(round_off(x, 16) >> 16); }

void WarpProduct::accumulate() {
  const int n = cols;
  short exponents[kMostDepth][kMostCols];
  for (int k = 0; k < depth; ++k) {
    for (int j = 0; j < n; ++j) exponents[k][j] = short(exponent(b[k][j]));
  }
  for (int i = 0; i < kRows; ++i) {
    short largest[kMostCols];
    for (int j = 0; j < n; ++j) largest[j] = short(std::max(exponent(c[i][j]), -133));
    for (int k = 0; k < depth; ++k) {
      const short own = short(exponent(a[i][k]));
      for (int j = 0; j < n; ++j) {
        const short sum = short(own + exponents[k][j]);
        largest[j] = sum > largest[j] ? sum : largest[j];
      }
    }
    // `plain` only finds infinities and NaNs. A cut term is an integer below 2^27 in size.
    double scale[kMostCols], plain[kMostCols], cut[kMostCols];
    for (int j = 0; j < n; ++j) {
      scale[j] = power_of_two(kKeptBits - largest[j]);
      plain[j] = c[i][j];
      cut[j] = int(c[i][j] * scale[j]);
    }
    for (int k = 0; k < depth; ++k) {
      const double own = a[i][k];
      for (int j = 0; j < n; ++j) {
        const double product = own * b[k][j];
        plain[j] += product;
        cut[j] += int(product * scale[j]);
      }
    }
    for (int j = 0; j < n; ++j) {
      c[i][j] = std::isnan(plain[j])   ? std::bit_cast<float>(kNan)
                : std::isinf(plain[j]) ? float(plain[j])
                                       : toward_zero(cut[j] / scale[j]);
    }
  }
}

}  // namespace emulator
