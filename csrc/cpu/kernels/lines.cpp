#include "cpu/kernels/lines.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// `row(r)` gives the address of a row.
template <class Row>
FASTNN_INLINE void transpose_rows(Real* line, const Row& row, int rows, Index cols) {
  if (cols == 1) {
    return [&]<int... kRow>(std::integer_sequence<int, kRow...>) FASTNN_LAMBDA {
      store(line, Reals{(kRow < rows ? *row(kRow) : 0)...});
    }(LaneNumbers{});
  }
  for (Index c = 0; c < cols; c += kLanes) {
    const Part lanes{int(least(kLanes, cols - c))};
    Vec square[kLanes];
    unrolled<kLanes>([&](auto r)
                         FASTNN_LAMBDA { square[r] = r < rows ? lanes.load(row(r) + c) : Vec(0); });
    transpose(square);
    unrolled<kLanes>([&](auto i) FASTNN_LAMBDA { store(line + (c + i) * kLanes, square[i]); });
  }
}

}  // namespace

void rows_to_lanes(Real* line, const RowSet& x, int rows, Index cols) {
  const auto picked = [&](int r) FASTNN_LAMBDA { return x.data + x.picks[r] * x.stride; };
  const auto in_order = [&](int r) FASTNN_LAMBDA { return x.data + r * x.stride; };
  x.picks ? transpose_rows(line, picked, rows, cols) : transpose_rows(line, in_order, rows, cols);
}

void lanes_to_rows(const Matrix& out, const Real* line, int rows, Index cols) {
  if (cols > 1) return copy(out, {const_cast<Real*>(line), 1, kLanes}, rows, cols);
  const Matrix to = out;
  for (int r = 0; r < rows; ++r) {
    if (to.padded) {
      store(to.data + r * to.row, Reals{line[r]});
    } else {
      to.data[r * to.row] = line[r];
    }
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
