#include "cpu/kernels/entrywise.h"

#include "cpu/kernels/functions.h"
#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// out = formula(x, gradient, column, lanes), where an absent gradient reads as x.
template <class Formula>
FASTNN_INLINE void map_rows(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows,
                            Index cols, const Formula& formula) {
  for (Index r = 0; r < rows; ++r) {
    const Real *const source = x.at(r, 0), *const slopes = gradient ? gradient.at(r, 0) : source;
    Real* const target = out.at(r, 0);
    each_vector(cols, [&](Index c, auto lanes) FASTNN_LAMBDA {
      lanes.store(target + c, formula(lanes.load(source + c), lanes.load(slopes + c), c, lanes));
    });
  }
}

}  // namespace

bool all_finite(const Real* x, Index count) {
  FiniteCheck check;
  each_vector(count, [&](Index i, auto lanes) FASTNN_LAMBDA { check.add(lanes.load(x + i)); });
  return check.passed();
}

void rescale(const Matrix& x, Real scale, Real offset, const Matrix& out, Index rows, Index cols) {
  map_rows(x, {}, out, rows, cols,
           [=](Vec value, Vec, Index, auto) FASTNN_LAMBDA { return value * scale + offset; });
}

void rescale_columns(const Matrix& x, const Real* scales, const Real* offsets, const Matrix& out,
                     Index rows, Index cols) {
  map_rows(x, {}, out, rows, cols, [=](Vec value, Vec, Index c, auto lanes) FASTNN_LAMBDA {
    const Vec scaled = value * lanes.load(scales + c);
    return offsets ? scaled + lanes.load(offsets + c) : scaled;
  });
}

void column_gradients(const Matrix& x, const Matrix& gradient, const Epilogue& scales,
                      const Epilogue& offsets, Index rows, Index first, Index cols) {
  for (Index j = first; j < first + cols; j += kStrip) {
    const Index width = least(kStrip, first + cols - j);
    alignas(64) Real totals[2][kStrip] = {};
    for (Index start = 0; start < rows; start += kSumBlock) {
      each_vector(width, [&](Index c, auto lanes) FASTNN_LAMBDA {
        Vec products = 0, sums = 0;
        for (Index r = start; r < least(rows, start + kSumBlock); ++r) {
          const Vec slope = lanes.load(gradient.data + r * gradient.row + j + c);
          products = products + slope * lanes.load(x.data + r * x.row + j + c);
          sums = sums + slope;
        }
        store(totals[0] + c, load(totals[0] + c) + products);
        store(totals[1] + c, load(totals[1] + c) + sums);
      });
    }
    finish(scales, 0, j, totals[0], 0, 1, width);
    finish(offsets, 0, j, totals[1], 0, 1, width);
  }
}

void activate(Activation activation, const Matrix& x, const Matrix& gradient, const Matrix& out,
              Index rows, Index cols) {
  with_any_activation(activation, [&](auto formula) FASTNN_LAMBDA {
    if (!gradient) {
      return map_rows(x, {}, out, rows, cols, [&](Vec value, Vec, Index, auto) FASTNN_LAMBDA {
        return formula.value(value);
      });
    }
    map_rows(x, gradient, out, rows, cols, [&](Vec value, Vec slope, Index, auto) FASTNN_LAMBDA {
      return slope * math::slope_at(formula, value);
    });
  });
}

bool normalize(const Stage& stage, const Matrix& x, const Matrix& gradient, const Matrix& out,
               Index rows) {
  const Matrix table = view(stage.table);
  const Transform transform = stage.transform;
  const bool backward = bool(gradient);
  FiniteCheck check;
  map_rows(x, gradient, out, rows, stage.inputs,
           [&](Vec value, Vec slope, Index c, auto lanes) FASTNN_LAMBDA {
             const Vec scale = lanes.load(table.at(1, c)), chosen = lanes.load(table.at(2, c));
             const Vec result =
                 backward ? slope * math::normalized_slope(transform, value, scale, chosen)
                          : math::normalized(transform, value, lanes.load(table.at(0, c)), scale,
                                             chosen);
             check.add(result);
             return result;
           });
  return check.passed();
}

void drop_out(const Stage& stage, const Origin& origin, const Matrix& x, const Matrix& out,
              Index rows) {
  typedef std::uint32_t Words __attribute__((vector_size(4 * kLanes)));
  const Words columns =
      __builtin_convertvector(lane_numbers(), Words) + std::uint32_t(origin.column);
  const std::uint32_t threshold = math::dropout_threshold(stage.rate);
  const Vec scale = Real(1 / (1 - stage.rate));
  for (Index r = 0; r < rows; ++r) {
    const math::DropoutRow row(origin.noise, stage.stream, origin.row + r);
    map_rows(x.from(r), {}, out.from(r), 1, stage.inputs,
             [&](Vec value, Vec, Index c, auto) FASTNN_LAMBDA {
               const Mask kept =
                   __builtin_convertvector(row.draw(columns + std::uint32_t(c)) >= threshold, Mask);
               return value * select(kept, scale, 0);
             });
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
