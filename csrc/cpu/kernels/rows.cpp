#include "cpu/kernels/rows.h"

#include "math/activation.h"
#include "math/normalization.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// The softmax is `y * scale`.
template <class Line>
FASTNN_INLINE void softmax_gradient_line(const Line& line, RowSet y, Vec scale, RowSet gradient,
                                         RowSet out) {
  const Vec projection =
      scale * line.sum([&](auto at) FASTNN_LAMBDA { return at.load(y) * at.load(gradient); });
  line.each([&](auto at) FASTNN_LAMBDA {
    const Vec probability = at.load(y) * at.own(scale);
    at.store(out, math::softmax_gradient(probability, at.load(gradient), at.own(projection)));
  });
}

}  // namespace

void softmax(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
             Real* scratch) {
  const auto formula = [&](const auto& line, RowSet logits, RowSet slopes,
                           RowSet result) FASTNN_LAMBDA {
    const RowSet powers = line.in_scratch(scratch);
    const Vec inverse = Vec(1) / exponentiate(line, logits, line.largest(logits), powers);
    if (slopes) return softmax_gradient_line(line, powers, inverse, slopes, result);
    line.each([&](auto at)
                  FASTNN_LAMBDA { at.store(result, at.whole().load(powers) * at.own(inverse)); });
  };
  each_line(x, gradient, out, rows, cols, formula);
}

void softmax_gradient(const Matrix& y, const Matrix& gradient, const Matrix& out, Index rows,
                      Index cols) {
  each_line(y, gradient, out, rows, cols,
            [](const auto& line, RowSet outputs, RowSet slopes, RowSet result)
                FASTNN_LAMBDA { softmax_gradient_line(line, outputs, 1, slopes, result); });
}

void standardize(const Matrix& x, const Matrix& gradient, const Matrix& out, Index rows, Index cols,
                 Real epsilon) {
  const auto formula = [&](const auto& line, RowSet values, RowSet slopes,
                           RowSet result) FASTNN_LAMBDA {
    const auto mean_of = [&](const auto& term)
                             FASTNN_LAMBDA { return line.sum(term) / Real(cols); };
    const Vec mean = mean_of([&](auto at) FASTNN_LAMBDA { return at.load(values); });
    const auto centered = [&](auto at) FASTNN_LAMBDA { return at.load(values) - at.own(mean); };
    const Vec variance =
        mean_of([&](auto at) FASTNN_LAMBDA { return centered(at) * centered(at); });
    const Vec inverse = math::inverse_deviation(variance, Vec(epsilon));
    const auto y = [&](auto at) FASTNN_LAMBDA { return centered(at) * at.own(inverse); };
    if (!slopes) return line.each([&](auto at) FASTNN_LAMBDA { at.store(result, y(at)); });
    const auto slope = [&](auto at) FASTNN_LAMBDA { return at.load(slopes); };
    const Vec mean_slope = mean_of(slope);
    const Vec mean_product = mean_of([&](auto at) FASTNN_LAMBDA { return slope(at) * y(at); });
    line.each([&](auto at) FASTNN_LAMBDA {
      at.store(result, math::standardized_gradient(y(at), slope(at), at.own(mean_slope),
                                                   at.own(mean_product), at.own(inverse)));
    });
  };
  each_line(x, gradient, out, rows, cols, formula);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
