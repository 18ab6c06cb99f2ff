#include "cpu/kernels/rows.h"

#include "math/activation.h"
#include "math/normalization.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// The softmax is `y * scale`.
template <class Line>
FASTNN_INLINE void softmax_gradient_line(const Line& line, const Real* y, Vec scale,
                                         const Real* gradient, Real* out) {
  const Vec projection = scale * line.sum([&](Index i, auto lanes) FASTNN_LAMBDA {
    return lanes.load(y + i) * lanes.load(gradient + i);
  });
  each_vector(line.length, [&](Index i, auto lanes) FASTNN_LAMBDA {
    const Vec probability = lanes.load(y + i) * scale;
    lanes.store(out + i, math::softmax_gradient(probability, lanes.load(gradient + i), projection));
  });
}

}  // namespace

void softmax(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
             Real* scratch) {
  const auto formula = [&](const auto& line, const Real* logits, const Real* slopes,
                           Real* result) FASTNN_LAMBDA {
    const Vec inverse = Vec(1) / exponentiate(line, logits, line.largest(logits), scratch);
    if (slopes) return softmax_gradient_line(line, scratch, inverse, slopes, result);
    each_vector(line.length, [&](Index i, auto lanes) FASTNN_LAMBDA {
      lanes.store(result + i, load(scratch + i) * inverse);
    });
  };
  each_line(x, gradient, out, rows, cols, formula);
}

void softmax_gradient(const Matrix& y, const Matrix& gradient, const Matrix& out, Index rows,
                      Index cols) {
  each_line(y, gradient, out, rows, cols,
            [](const auto& line, const Real* outputs, const Real* slopes, Real* result) {
              softmax_gradient_line(line, outputs, 1, slopes, result);
            });
}

void standardize(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
                 Real epsilon) {
  const auto formula = [&](const auto& line, const Real* values, const Real* slopes,
                           Real* result) FASTNN_LAMBDA {
    const auto mean_of = [&](const auto& term)
                             FASTNN_LAMBDA { return line.sum(term) / Real(cols); };
    const Vec mean =
        mean_of([&](Index i, auto lanes) FASTNN_LAMBDA { return lanes.load(values + i); });
    const auto centered = [&](Index i, auto lanes)
                              FASTNN_LAMBDA { return lanes.load(values + i) - mean; };
    const Vec variance = mean_of(
        [&](Index i, auto lanes) FASTNN_LAMBDA { return centered(i, lanes) * centered(i, lanes); });
    const Vec inverse = math::inverse_deviation(variance, Vec(epsilon));
    const auto y = [&](Index i, auto lanes) FASTNN_LAMBDA { return centered(i, lanes) * inverse; };
    if (!slopes) {
      return each_vector(line.length, [&](Index i, auto lanes)
                                          FASTNN_LAMBDA { lanes.store(result + i, y(i, lanes)); });
    }
    const auto slope = [&](Index i, auto lanes) FASTNN_LAMBDA { return lanes.load(slopes + i); };
    const Vec mean_slope = mean_of(slope);
    const Vec mean_product =
        mean_of([&](Index i, auto lanes) FASTNN_LAMBDA { return slope(i, lanes) * y(i, lanes); });
    each_vector(line.length, [&](Index i, auto lanes) FASTNN_LAMBDA {
      lanes.store(result + i, math::standardized_gradient(y(i, lanes), slope(i, lanes), mean_slope,
                                                          mean_product, inverse));
    });
  };
  each_line(x, gradient, out, rows, cols, formula);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
