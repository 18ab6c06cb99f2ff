#include "cpu/kernels/epilogue.h"

#include "cpu/kernels/functions.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Calls `body(row, col, lanes)` for each vector of a block.
template <class Body>
FASTNN_INLINE void sweep(Index rows, Index cols, const Body& body) {
  if (cols == kStrip) {
    for (Index r = 0; r < rows; ++r) {
      unrolled<kTileVectors>([&](auto v) FASTNN_LAMBDA { body(r, v * kLanes, Whole{}); });
    }
    return;
  }
  for (Index r = 0; r < rows; ++r) {
    each_vector(cols, [&](Index c, auto lanes) FASTNN_LAMBDA { body(r, c, lanes); });
  }
}

}  // namespace

Epilogue Epilogue::from(Index i, Index j) const {
  Epilogue part = *this;
  part.out = out.from(i, j);
  part.other = other.from(i, j);
  if (bias) part.bias += j;
  for (Real*& slot : part.slots) {
    if (slot) slot += part.out.data - out.data;
  }
  return part;
}

void finish(const Epilogue& e, Index i, Index j, const Real* x, Index x_stride, Index rows,
            Index cols) {
  Real* const out = e.out.at(i, j);
  const Index stride = e.out.row;
  // The bias alone may lack padding.
  if (e.out.padded && !e.bias) cols = round_up(cols, kLanes);
  if (cols < kStrip && !e.bias && x_stride == cols && stride == cols &&
      (!e.other || e.other.row == cols)) {
    cols *= rows;  // one long row has no short loops
    rows = 1;
  }

  switch (e.kind) {
    case Finish::activate:
      return with_activation(e.activation, [&](auto formula) FASTNN_LAMBDA {
        const Real* const bias = e.bias ? e.bias + j : nullptr;
        const bool padded = e.out.padded;
        sweep(rows, cols, [&](Index r, Index c, auto lanes) FASTNN_LAMBDA {
          const Vec sum = lanes.load(x + r * x_stride + c);
          const Vec y = formula.value(bias ? sum + lanes.load(bias + c) : sum);
          padded ? store(out + r * stride + c, y) : lanes.store(out + r * stride + c, y);
        });
      });
    case Finish::slope:
      return with_activation(e.activation, [&](auto formula) FASTNN_LAMBDA {
        const Real* const y = e.other.at(i, j);
        const Index y_stride = e.other.row;
        sweep(rows, cols, [&](Index r, Index c, auto lanes) FASTNN_LAMBDA {
          const Vec slope = formula.slope(lanes.load(y + r * y_stride + c));
          lanes.store(out + r * stride + c, lanes.load(x + r * x_stride + c) * slope);
        });
      });
    case Finish::add:
      return sweep(rows, cols, [&](Index r, Index c, auto lanes) FASTNN_LAMBDA {
        Real* const sum = out + r * stride + c;
        lanes.store(sum, lanes.load(sum) + lanes.load(x + r * x_stride + c));
      });
    case Finish::update:
      return with_rule(e.rule, [&]<class Formula>(Formula) FASTNN_LAMBDA {
        const Update<Formula> update(e, i, j);
        sweep(rows, cols, [&](Index r, Index c, auto lanes) FASTNN_LAMBDA {
          update(r * stride + c, lanes.load(x + r * x_stride + c), lanes);
        });
      });
  }
}

void finish_sum(const Epilogue& epilogue, const Matrix& first, Index spacing, Index count,
                Index first_row, Index rows, Index cols, bool output_is_cold) {
  constexpr Index kBlock = 2048;
  alignas(64) Real sums[kBlock];
  const Index width = least(round_up(cols, kLanes), kBlock), height = kBlock / width;
  for (Index i = first_row; i < first_row + rows; i += height) {
    for (Index j = 0; j < cols; j += width) {
      const Index h = least(height, first_row + rows - i), w = least(width, cols - j);
      for (Index c = 0; output_is_cold && c < w; c += kStrip) epilogue.prefetch(i, j + c, h, w - c);
      const Real* const x = first.at(i, j);
      const Index stride = first.row;
      // Two parts at a time halves the passes.
      for (Index part = 0; part < count; part += part ? 1 : 2) {
        const Real* const term = x + least(part ? part : 1, count - 1) * spacing;
        const Real* const earlier = part ? sums : x;
        const Index earlier_stride = part ? width : stride;
        sweep(h, round_up(w, kLanes), [&](Index r, Index c, auto) FASTNN_LAMBDA {
          const Vec sum = load(term + r * stride + c);
          store(sums + r * width + c,
                count > 1 ? load(earlier + r * earlier_stride + c) + sum : sum);
        });
      }
      finish(epilogue, i, j, sums, width, h, w);
    }
  }
}

void update_by_sum(const Epilogue& epilogue, const Matrix& first, Index spacing, Index count,
                   Index first_row, Index rows, Index cols, bool returns) {
  with_rule(epilogue.rule, [&]<class Formula>(Formula) FASTNN_LAMBDA {
    const Update<Formula> update(epilogue, first_row, 0);
    Real* const x = first.at(first_row, 0);
    const Index stride = first.row, end = count * spacing, replaced = returns ? end : 0;
    sweep(rows, round_up(cols, kLanes), [&](Index r, Index c, auto) FASTNN_LAMBDA {
      Real* const at = x + r * stride + c;
      Vec sum = load(at);
      for (Index part = spacing; part < end; part += spacing) sum = sum + load(at + part);
      const Vec weight = update(r * stride + c, sum, Whole{});
      for (Index part = 0; part < replaced; part += spacing) store(at + part, weight);
    });
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
