// A float32 matrix in a format of the tensor cores.
#pragma once

#include "cuda/matmul/method.h"
#include "cuda/matmul/run.cuh"

namespace fastnn::cuda {

// Format::triple holds x * kTripleScale as the exact sum of three bf16 numbers, each in its own
// plane and the largest first. The scale lifts float32's smallest subnormal into bf16's range.
constexpr float kTripleScale = 65536;

FASTNN_INLINE constexpr int plane_count(Format format) { return format == Format::triple ? 3 : 1; }
FASTNN_INLINE constexpr int number_bytes(Format format) { return format == Format::tf32 ? 4 : 2; }

// Format::tf32 is plain float32, which is rounded on its way into shared memory.
struct Planes {
  void* data;
  Format format;
  Index rows, cols;
  Index pitch;  // numbers from one row to the next

  std::size_t bytes() const {
    return std::size_t(rows * pitch * plane_count(format) * number_bytes(format));
  }
};

inline Planes planes_at(void* data, Format format, Index rows, Index cols) {
  return {data, format, rows, cols, round_up(cols, 64)};
}

// Writes the first `count` of `runs`, `down` rows apart, into bf16 or triple planes. `col` is a
// multiple of kWidth, which is 1 or 4.
template <int kCount, int kWidth>
FASTNN_DEVICE void store_rounded(const Planes& to, Index row, Index col, int down, int count,
                                 const Run<float, kWidth> (&runs)[kCount]) {
  const float scale = to.format == Format::triple ? kTripleScale : 1;
  float rest[kCount][4] = {};
#pragma unroll
  for (int i = 0; i < kCount * kWidth; ++i) {
    rest[i / kWidth][i % kWidth] = runs[i / kWidth].at[i % kWidth] * scale;
  }
#pragma unroll 1
  for (int plane = 0; plane < plane_count(to.format); ++plane) {
    auto* place = static_cast<std::uint16_t*>(to.data) + (plane * to.rows + row) * to.pitch + col;
#pragma unroll
    for (int i = 0; i < kCount; ++i, place += down * to.pitch) {
      float* x = rest[i];
      const uint2 bits{ptx::round_bf16(x[0], x[1]), ptx::round_bf16(x[2], x[3])};
      if (i < count && kWidth == 4) *reinterpret_cast<uint2*>(place) = bits;
      if (i < count && kWidth == 1) *place = std::uint16_t(bits.x);
      x[0] -= __uint_as_float(bits.x << 16);
      x[1] -= __uint_as_float(bits.x & 0xffff0000u);
      x[2] -= __uint_as_float(bits.y << 16);
      x[3] -= __uint_as_float(bits.y & 0xffff0000u);
    }
  }
}

// Converts a matrix of the planes' shape, with any strides.
void pack(const Stream& stream, const Tensor& from, const Planes& to);

}  // namespace fastnn::cuda
