// Runs a formula that reduces over each row, such as softmax, without wasting lanes.
//
// The formula is written once, over a *line* of up to kLanes rows. A value that belongs to a whole
// row, such as its sum, lies in that row's lane, so the rows share each long chain of operations.
// Narrow rows are transposed, so that their entries lie in those lanes too.
#pragma once

#include "cpu/kernels/matrix.h"

namespace fastnn::cpu::FASTNN_BUILD {

constexpr Real kInfinity = Real(__builtin_inf());
constexpr Index kNarrowLine = 32;
constexpr Index kLineNumbers = 8192 / sizeof(Real);  // a few such lines fit L1

// The numbers of scratch memory that a formula needs to keep one line.
FASTNN_INLINE Index line_scratch(Index cols) {
  return greatest(round_up(cols, kLanes), kLineNumbers);
}

// Rows of stride 1, which may be absent.
struct RowSet {
  Real* data = nullptr;
  Index stride = 0;
  const Index* picks = nullptr;  // the number of each row, unless they are in order

  RowSet() = default;
  FASTNN_INLINE RowSet(Real* data, Index stride, const Index* picks = nullptr)
      : data(data), stride(stride), picks(picks) {}
  FASTNN_INLINE RowSet(const Matrix& matrix) : data(matrix.data), stride(matrix.row) {}

  FASTNN_INLINE Real* operator[](Index i) const { return data + (picks ? picks[i] : i) * stride; }
  FASTNN_INLINE RowSet from(Index i) const {
    return picks ? RowSet(data, stride, picks + i) : RowSet(data ? (*this)[i] : data, stride);
  }
  FASTNN_INLINE explicit operator bool() const { return data; }
};

// One vector of a line.
template <bool kTransposed, class Lanes>
struct Place {
  int row;
  Index offset;
  Lanes lanes;

  FASTNN_INLINE Vec load(const RowSet& x) const { return lanes.load(x[row] + offset); }
  FASTNN_INLINE void store(const RowSet& x, Vec y) const { lanes.store(x[row] + offset, y); }

  // The same place in padded rows.
  FASTNN_INLINE Place<kTransposed, Whole> whole() const { return {row, offset}; }

  // Gives each lane the value of its row.
  FASTNN_INLINE Vec own(const Vec& values) const { return kTransposed ? values : values.v[row]; }
  FASTNN_INLINE Ints own(const Ints& values) const {
    return kTransposed ? values : Ints{} + values[row];
  }

  FASTNN_INLINE Ints columns() const {
    return kTransposed ? Ints{} + Int(offset / kLanes) : lane_numbers() + Int(offset);
  }
};

template <bool kTransposed>
struct Line {
  Index first_row;
  int rows;
  Index length;  // the numbers in a row, or in all if they are transposed

  FASTNN_INLINE RowSet in_scratch(Real* scratch) const {
    return {scratch, round_up(length, kLanes)};
  }

  // Calls `body(place)` for each vector.
  template <class Body>
  FASTNN_INLINE void each(const Body& body) const {
    for (int r = 0; r < (kTransposed ? 1 : rows); ++r) each_in(r, 0, length, body);
  }

  // The line's part of `values`, which has one for each row of the matrix. Spare lanes are zero.
  FASTNN_INLINE Ints by_row(const Index* values) const {
    typedef Index Wide __attribute__((vector_size(kLanes * sizeof(Index)), aligned(sizeof(Index))));
    if (rows == kLanes)
      return __builtin_convertvector(*reinterpret_cast<const Wide*>(values + first_row), Ints);
    Ints lanes{};
    for (int r = 0; r < rows; ++r) lanes = is_row(r) ? Ints{} + Int(values[first_row + r]) : lanes;
    return lanes;
  }

  // The same for numbers. Without `values`, every lane gets `otherwise`.
  FASTNN_INLINE Vec by_row(const Real* values, Real otherwise) const {
    return values ? Part{rows}.load(values + first_row) : otherwise;
  }

  // Each row's entry in the column that `columns` gives for each row of the matrix.
  FASTNN_INLINE Vec pick(const RowSet& x, const Index* columns) const {
    Vec picked = 0;
    for (int r = 0; r < rows; ++r) {
      const Index column = columns[first_row + r];
      picked = select(is_row(r), kTransposed ? x[0][column * kLanes + r] : x[r][column], picked);
    }
    return picked;
  }

  // Clears the lanes that belong to no row.
  FASTNN_INLINE Vec in_rows(Vec x) const { return Part{rows}.keep(x, 0); }

  // The sum over the rows.
  FASTNN_INLINE Real total(Vec x) const { return sum_lanes(in_rows(x)); }

  // Each row's sum of `term(place)`. Blocks are added in pairs, so the error grows only with the
  // logarithm of the length.
  template <class Term>
  FASTNN_INLINE Vec sum(const Term& term) const {
    constexpr Index kBlock = kNarrowLine * kLanes;
    const auto block = [&](int r, Index start, Index count) FASTNN_LAMBDA {
      Vec all = 0;
      each_in(r, start, count,
              [&](auto at) FASTNN_LAMBDA { all = all + at.lanes.keep(term(at), 0); });
      return all;
    };
    if (kTransposed || length <= kBlock)
      return reduce(kAdd, [&](int r) FASTNN_LAMBDA { return block(r, 0, length).v; });
    return reduce(kAdd, [&](int r) FASTNN_LAMBDA {
      Vec pending[56], all;
      int waiting = 0;
      for (Index start = 0;; start += kBlock) {
        all = block(r, start, least(kBlock, length - start));
        if (start + kBlock >= length) break;
        for (Index carry = start / kBlock; carry & 1; carry >>= 1) all = all + pending[--waiting];
        pending[waiting++] = all;
      }
      while (waiting) all = all + pending[--waiting];
      return all.v;
    });
  }

  // Each row's largest entry. A NaN may be passed over.
  FASTNN_INLINE Vec largest(const RowSet& x) const {
    const auto larger = [](Vec a, Vec b) FASTNN_LAMBDA { return max(a, b).v; };
    return reduce(larger, [&](int r) FASTNN_LAMBDA {
      Vec best = -kInfinity, other = best;  // two chains, to halve the latency
      each_in(r, 0, length, [&](auto at) FASTNN_LAMBDA {
        const Vec next = max(other, at.lanes.keep(at.load(x), -kInfinity));
        other = best;
        best = next;
      });
      return larger(best, other);
    });
  }

  // The first column in which each row holds its `value`, or a huge number.
  FASTNN_INLINE Ints find(const RowSet& x, Vec value) const {
    const auto lower = [](Ints a, Ints b) FASTNN_LAMBDA { return a < b ? a : b; };
    const Ints none = Ints{} + Int(0x7fffffff);
    return reduce(lower, [&](int r) FASTNN_LAMBDA {
      Ints first = none;
      each_in(r, 0, length, [&](auto at) FASTNN_LAMBDA {
        const Mask is_equal = at.lanes.keep(at.load(x), -kInfinity) == at.own(value);
        first = lower(first, is_equal ? at.columns() : none);
      });
      return first;
    });
  }

 private:
  static FASTNN_INLINE Mask is_row(int r) { return lane_numbers() == Int(r); }

  template <class Body>
  FASTNN_INLINE void each_in(int r, Index start, Index count, const Body& body) const {
    if constexpr (kTransposed) {
      for (Index i = 0; i < count; i += kLanes) body(Place<true, Whole>{0, start + i});
    } else {
      each_vector(count, [&]<class Lanes>(Index i, Lanes lanes)
                             FASTNN_LAMBDA { body(Place<false, Lanes>{r, start + i, lanes}); });
    }
  }

  // Gives each row's lane the combination of the lanes of `of_row(row)`.
  template <class Combine, class OfRow>
  FASTNN_INLINE auto reduce(const Combine& combine, const OfRow& of_row) const {
    if constexpr (kTransposed) {
      return of_row(0);
    } else {
      decltype(of_row(0)) all[kLanes];
      unrolled<kLanes>([&](auto r) FASTNN_LAMBDA { all[r] = decltype(of_row(0)){}; });
      for (int r = 0; r < rows; ++r) all[r] = of_row(r);
      return rows == 1 ? fold_each<1>(all, combine) : fold_each<kLanes>(all, combine);
    }
  }
};

// Puts each column of up to kLanes rows in a vector of `line`, with zeros in the spare lanes.
void rows_to_lanes(Real* line, const RowSet& x, int rows, Index cols);
void lanes_to_rows(const Matrix& out, const Real* line, int rows, Index cols);

// Calls `formula(line, x, y, out)` for the lines of up to two inputs and an output. `y` and `out`
// are optional, and `out` may be an input. Rows of up to `narrow` columns are transposed.
template <class Formula>
FASTNN_INLINE void each_line(const Matrix& x, const RowSet& y, const Matrix& out, Index rows,
                             Index cols, const Formula& formula, Index narrow = kNarrowLine) {
  if (cols > narrow) {
    const Index height = greatest(1, least(kLanes, kLineNumbers / round_up(cols, kLanes)));
    // Picked rows defeat the hardware's prefetcher, so each line asks for the next.
    for (Index i = 0, asked = y.picks ? 0 : rows; i < rows; i += height) {
      for (; asked < least(rows, i + 2 * height); ++asked)
        prefetch(y[asked], y[asked] + least(round_up(cols, kLanes), kLineNumbers));
      formula(Line<false>{i, int(least(height, rows - i)), cols}, RowSet(x).from(i), y.from(i),
              RowSet(out).from(i));
    }
    return;
  }
  alignas(64) Real first[kNarrowLine * kLanes], second[kNarrowLine * kLanes];
  for (Index i = 0; i < rows; i += kLanes) {
    const int count = int(least(kLanes, rows - i));
    rows_to_lanes(first, x.from(i), count, cols);
    if (y) rows_to_lanes(second, y.from(i), count, cols);
    formula(Line<true>{i, count, cols * kLanes}, RowSet(first, 0), RowSet(y ? second : nullptr, 0),
            RowSet(out ? first : nullptr, 0));
    if (out) lanes_to_rows(out.from(i), first, count, cols);
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
