#include "cpu/kernels/rows.h"

#include "cpu/kernels/functions.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Keeps exp(x - largest) in `powers`, and returns each row's sum of them.
template <class Line>
FASTNN_INLINE Vec exponentiate(const Line& line, const Real* x, Vec largest, Real* powers) {
  return line.sum([&](Index i, auto lanes) FASTNN_LAMBDA {
    const Vec power = exp(lanes.load(x + i) - largest);
    store(powers + i, power);
    return power;
  });
}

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

// `target(offset, lanes)` gives the targets, whose sum in each row is `target_total`. They are
// zero outside `targeted`, which is a part of the line that starts at `start`.
template <class Line, class Target>
FASTNN_INLINE Real cross_entropy_line(const Line& line, const Real* x, Vec largest,
                                      const Line& targeted, Index start, const Target& target,
                                      Vec target_total, Real* out, Real scale, Real* powers) {
  using math::CrossEntropy;
  const Vec total = exponentiate(line, x, largest, powers);
  const Vec log_total = log(total);
  const Vec loss = targeted.sum([&](Index i, auto lanes) FASTNN_LAMBDA {
    return CrossEntropy::value(lanes.load(x + start + i) - largest, log_total,
                               target(start + i, lanes));
  });
  if (!out) return line.total(loss);
  const Vec inverse = Vec(1) / total;
  const auto write = [&](Index first, Index count, const auto& wanted) FASTNN_LAMBDA {
    each_vector(count, [&](Index i, auto lanes) FASTNN_LAMBDA {
      const Vec probability = load(powers + first + i) * inverse;
      const Vec slope = CrossEntropy::gradient(probability, wanted(first + i, lanes), target_total);
      lanes.store(out + first + i, slope * scale);
    });
  };
  if (targeted.length < line.length) write(0, line.length, [](Index, auto) { return Vec(0); });
  write(start, targeted.length, target);
  return line.total(loss);
}

template <class Line>
FASTNN_INLINE Index count_correct(const Line& line, const Real* x, Vec largest, const Index* labels,
                                  const Real* values) {
  const Ints wanted = labels ? line.spread(labels) : line.find(values, line.largest(values));
  return Index(line.total(select(line.find(x, largest) == wanted, 1, 0)));
}

Score cross_entropy(bool accuracy, const Matrix& x, const Targets& targets, const Matrix& gradient,
                    Real scale, Index rows, Index cols, Real* scratch) {
  Score score{};
  const auto formula = [&](const auto& line, const Real* logits, const Real* values,
                           Real* out) FASTNN_LAMBDA {
    const Vec largest = line.largest(logits);
    if (accuracy) score.correct += count_correct(line, logits, largest, targets.labels, values);
    if (values) {
      const auto target = [&](Index i, auto lanes) FASTNN_LAMBDA { return lanes.load(values + i); };
      score.loss += cross_entropy_line(line, logits, largest, line, 0, target, line.sum(target),
                                       out, scale, scratch);
    } else {
      const Ints labels = line.spread(targets.labels);
      const auto target = [&](Index i, auto)
                              FASTNN_LAMBDA { return select(line.columns(i) == labels, 1, 0); };
      auto targeted = line;
      const Index start = targeted.narrow_to(targets.labels);
      score.loss += cross_entropy_line(line, logits, largest, targeted, start, target, 1, out,
                                       scale, scratch);
    }
  };
  each_line(x, targets.values, gradient, rows, cols, formula);
  return score;
}

Index count_correct(const Matrix& x, const Matrix& targets, Index rows, Index cols) {
  Index correct = 0;
  if (cols == 1) {
    for (Index i = 0; i < rows; ++i) correct += math::same_side(*x.at(i, 0), *targets.at(i, 0));
    return correct;
  }
  each_line(x, targets, {}, rows, cols,
            [&](const auto& line, const Real* outputs, const Real* values, Real*) FASTNN_LAMBDA {
              correct += count_correct(line, outputs, line.largest(outputs), nullptr, values);
            });
  return correct;
}

double elementwise_loss(Loss loss, const Matrix& x, const Matrix& targets, const Matrix& gradient,
                        Real scale, Index rows, Index cols) {
  double total = 0;
  with_elementwise_loss(loss, [&](auto formula) FASTNN_LAMBDA {
    each_line(x, targets, gradient, rows, cols,
              [&](const auto& line, const Real* outputs, const Real* values, Real* out) {
                total += line.total(line.sum([&](Index i, auto lanes) FASTNN_LAMBDA {
                  const Vec output = lanes.load(outputs + i), target = lanes.load(values + i);
                  if (out) lanes.store(out + i, formula.gradient(output, target) * scale);
                  return formula.value(output, target);
                }));
              });
  });
  return total;
}

}  // namespace

void rescale(const Matrix& x, Real scale, Real offset, const Matrix& out, Index rows, Index cols) {
  for (Index r = 0; r < rows; ++r) {
    const Real* const source = x.at(r, 0);
    Real* const target = out.at(r, 0);
    each_vector(cols, [&](Index c, auto lanes) FASTNN_LAMBDA {
      lanes.store(target + c, lanes.load(source + c) * scale + offset);
    });
  }
}

void activation_gradient(Activation activation, const Real* x, const Real* gradient, Real* out,
                         Index count) {
  with_activation(activation, [&](auto formula) FASTNN_LAMBDA {
    each_vector(count, [&](Index i, auto lanes) FASTNN_LAMBDA {
      const Vec slope = formula.slope(formula.value(lanes.load(x + i)));
      lanes.store(out + i, lanes.load(gradient + i) * slope);
    });
  });
}

bool all_finite(const Real* x, Index count) {
  FiniteCheck check;
  each_vector(count, [&](Index i, auto lanes) FASTNN_LAMBDA { check.add(lanes.load(x + i)); });
  return check.passed();
}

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

Score score(const Objective& objective, const Matrix& x, const Targets& targets,
            const Matrix& gradient, double scale, Index rows, Index cols, Real* scratch) {
  if (objective.loss == Loss::cross_entropy) {
    return cross_entropy(objective.accuracy, x, targets, gradient, Real(scale), rows, cols,
                         scratch);
  }
  const Index correct = objective.accuracy ? count_correct(x, targets.values, rows, cols) : 0;
  const double total = elementwise_loss(objective.loss, x, targets.values, gradient,
                                        Real(scale / double(cols)), rows, cols);
  return {total / double(cols), correct};
}

}  // namespace fastnn::cpu::FASTNN_BUILD
