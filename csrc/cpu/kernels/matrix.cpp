#include "cpu/kernels/matrix.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

void copy_rows(Matrix to, Matrix from, Index rows, Index cols) {
  const Index run = to.jump || from.jump ? kStrip : cols;
  for (Index j = 0; j < cols; j += run) {
    Real* target = to.at(0, j);
    const Real* source = from.at(0, j);
    const Index count = least(run, cols - j);
    for (Index i = 0; i < rows; ++i, target += to.row, source += from.row) {
      each_vector(count, [&](Index c, auto lanes) FASTNN_LAMBDA {
        const Vec x = lanes.load(source + c);
        to.padded ? store(target + c, x) : lanes.store(target + c, x);
      });
    }
  }
}

// Reads `count` vectors down the columns of the source, and writes `rows` along the target's rows.
template <class Read, class Write>
FASTNN_INLINE void transpose_square(Real* to, Index to_stride, int rows, Write write,
                                    const Real* from, Index from_stride, int count, Read read) {
  Vec square[kLanes];
  unrolled<kLanes>([&](auto i) FASTNN_LAMBDA {
    square[i] = i < count ? read.load(from + i * from_stride) : Vec(0);
  });
  transpose(square);
  unrolled<kLanes>([&](auto i) FASTNN_LAMBDA {
    if (i < rows) write.store(to + i * to_stride, square[i]);
  });
}

void copy_transposing(Matrix to, Matrix from, Index rows, Index cols) {
  for (Index j = 0; j < cols; j += kLanes) {
    for (Index i = 0; i < rows; i += kLanes) {
      const int height = int(least(kLanes, rows - i)), width = int(least(kLanes, cols - j));
      Real* target = to.at(i, j);
      const Real* source = from.at(i, j);
      if (height == kLanes && width == kLanes) {
        transpose_square(target, to.row, kLanes, Whole{}, source, from.col, kLanes, Whole{});
      } else if (to.padded) {
        transpose_square(target, to.row, height, Whole{}, source, from.col, width, Part{height});
      } else {
        transpose_square(target, to.row, height, Part{width}, source, from.col, width,
                         Part{height});
      }
    }
  }
}

}  // namespace

void copy(const Matrix& to, const Matrix& from, Index rows, Index cols) {
  if (to.col != 1) return copy(to.transposed(), from.transposed(), cols, rows);
  if (from.col == 1) return copy_rows(to, from, rows, cols);
  if (from.row == 1) {
    // Hopping from strip to strip would send the prefetcher on into those of another thread.
    const Index run = from.jump ? kStrip : rows;
    for (Index i = 0; i < rows; i += run)
      copy_transposing(to.from(i), from.from(i), least(run, rows - i), cols);
    return;
  }
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < (to.padded ? round_up(cols, kLanes) : cols); ++j) {
      *to.at(i, j) = j < cols ? *from.at(i, j) : 0;
    }
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
