// Runs a formula that reduces over each row, such as softmax, without wasting lanes.
//
// The formula is written once, over a *line* of vectors. A wide row is one line, and reductions
// run across the lanes. Narrow rows are transposed kLanes at a time, so that each lane holds a row
// and reductions need no shuffles.
#pragma once

#include "cpu/kernels/matrix.h"

namespace fastnn::cpu::FASTNN_BUILD {

constexpr Real kInfinity = Real(__builtin_inf());
constexpr Index kNarrowLine = 32;

// The numbers of scratch memory that a formula needs to keep one line.
FASTNN_INLINE Index line_scratch(Index cols) {
  return greatest(round_up(cols, kLanes), kNarrowLine * kLanes);
}

template <bool kTransposed>
struct Line {
  Index first_row;
  int rows;
  Index length;  // in numbers

  // The column of each lane of the vector at `offset`.
  FASTNN_INLINE Ints columns(Index offset) const {
    return kTransposed ? Ints{} + Int(offset / kLanes) : lane_numbers() + Int(offset);
  }

  // Gives each lane its row's entry of `values`, which has one for each row of the matrix.
  FASTNN_INLINE Ints spread(const Index* values) const {
    Ints lanes = Ints{} + Int(values[first_row]);
    if (kTransposed && rows == kLanes) {
      typedef Index Wide
          __attribute__((vector_size(kLanes * sizeof(Index)), aligned(sizeof(Index))));
      return __builtin_convertvector(*reinterpret_cast<const Wide*>(values + first_row), Ints);
    }
    for (int r = 1; kTransposed && r < rows; ++r) lanes[r] = Int(values[first_row + r]);
    return lanes;
  }

  // The same for numbers. Without `values`, every lane gets `otherwise`.
  FASTNN_INLINE Vec spread(const Real* values, Real otherwise) const {
    if (!values) return otherwise;
    return kTransposed ? Part{rows}.load(values + first_row) : Vec(values[first_row]);
  }

  // Shortens the line to what holds the column that `columns` gives for each row of the matrix.
  // Returns where that starts.
  FASTNN_INLINE Index narrow_to(const Index* columns) {
    if (kTransposed) return 0;
    const Index start = columns[first_row] / kLanes * kLanes;
    length = least(kLanes, length - start);
    return start;
  }

  // Gives each lane the combination of the lanes that belong to its row.
  template <class Lanes, class Combine>
  FASTNN_INLINE Lanes by_row(Lanes x, const Combine& combine) const {
    return kTransposed ? x : fold(x, combine);
  }

  // Clears the lanes that belong to no row.
  FASTNN_INLINE Vec in_rows(Vec x) const { return kTransposed ? Part{rows}.keep(x, 0) : x; }

  // The sum over the rows of a value that by_row produced.
  FASTNN_INLINE Real total(Vec x) const { return (kTransposed ? sum_lanes(in_rows(x)) : x).v[0]; }

  // Each row's sum of `term(offset, lanes)`.
  template <class Term>
  FASTNN_INLINE Vec sum(const Term& term) const {
    return kTransposed ? lane_sums(term) : sum_lanes(lane_sums(term));
  }

  // Each lane's sum. Blocks are added in pairs, so the error grows only with the logarithm of the
  // length.
  template <class Term>
  FASTNN_INLINE Vec lane_sums(const Term& term) const {
    constexpr Index kBlock = kNarrowLine * kLanes;
    Vec pending[56], all;
    int waiting = 0;
    for (Index start = 0;; start += kBlock) {
      all = 0;
      each_vector(least(kBlock, length - start), [&](Index i, auto lanes) FASTNN_LAMBDA {
        all = all + lanes.keep(term(start + i, lanes), 0);
      });
      if (kTransposed) return all;
      if (start + kBlock >= length) break;
      for (Index carry = start / kBlock; carry & 1; carry >>= 1) all = all + pending[--waiting];
      pending[waiting++] = all;
    }
    while (waiting) all = all + pending[--waiting];
    return all;
  }

  // Each row's largest entry. A NaN may be passed over.
  FASTNN_INLINE Vec largest(const Real* x) const {
    Vec best = -kInfinity, other = best;  // two chains, to halve the latency
    each_vector(length, [&](Index i, auto lanes) FASTNN_LAMBDA {
      const Vec next = max(other, lanes.keep(lanes.load(x + i), -kInfinity));
      other = best;
      best = next;
    });
    return by_row(max(best, other).v, [](Vec a, Vec b) FASTNN_LAMBDA { return max(a, b).v; });
  }

  // The first column in which each row holds `value`, or a huge number.
  FASTNN_INLINE Ints find(const Real* x, Vec value) const {
    const auto lower = [](Ints a, Ints b) FASTNN_LAMBDA { return a < b ? a : b; };
    const Ints none = Ints{} + Int(0x7fffffff);
    Ints first = none;
    each_vector(length, [&](Index i, auto lanes) FASTNN_LAMBDA {
      first = lower(first, lanes.keep(lanes.load(x + i), -kInfinity) == value ? columns(i) : none);
    });
    return by_row(first, lower);
  }
};

// Calls `formula(line, x, y, out)` for the lines of up to two inputs and an output. `y` and `out`
// are optional, and `out` may be an input. Rows of up to `narrow` columns are transposed.
template <class Formula>
FASTNN_INLINE void each_line(const Matrix& x, const Matrix& y, const Matrix& out, Index rows,
                             Index cols, const Formula& formula, Index narrow = kNarrowLine) {
  if (cols > narrow) {
    for (Index i = 0; i < rows; ++i) {
      formula(Line<false>{i, 1, cols}, x.at(i, 0), y.from(i).data, out.from(i).data);
    }
    return;
  }
  alignas(64) Real buffers[2][kNarrowLine * kLanes];
  const Matrix first{buffers[0], 1, kLanes, 0, true}, second{buffers[1], 1, kLanes, 0, true};
  for (Index i = 0; i < rows; i += kLanes) {
    const int count = int(least(kLanes, rows - i));
    copy(first, x.from(i), count, cols);
    if (y) copy(second, y.from(i), count, cols);
    formula(Line<true>{i, count, cols * kLanes}, first.data, y ? second.data : nullptr,
            out ? first.data : nullptr);
    if (out) copy(out.from(i), first, count, cols);
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
