#include "cpu/kernels/score.h"

#include "cpu/kernels/rows.h"
#include "math/loss.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Adds the sums of `error(offset, lanes)`, squared and by magnitude.
template <class Line, class Error>
FASTNN_INLINE void add_errors(Scores& scores, const Line& line, const Error& error) {
  scores.squared_error += line.total(line.sum(
      [&](Index i, auto lanes) FASTNN_LAMBDA { return error(i, lanes) * error(i, lanes); }));
  scores.absolute_error += line.total(line.sum(
      [&](Index i, auto lanes) FASTNN_LAMBDA { return math::magnitude(error(i, lanes)); }));
}

template <class Line>
FASTNN_INLINE Real count_correct(const Line& line, const Real* x, Vec largest, const Index* labels,
                                 const Real* values) {
  const Ints wanted = labels ? line.spread(labels) : line.find(values, line.largest(values));
  return line.total(select(line.find(x, largest) == wanted, 1, 0));
}

Scores cross_entropy(const Objective& objective, const Matrix& x, const Targets& targets,
                     const Matrix& gradient, Real scale, Index rows, Index cols, Real* powers) {
  using math::CrossEntropy;
  Scores scores{};
  const auto formula = [&](const auto& line, const Real* logits, const Real* values,
                           Real* out) FASTNN_LAMBDA {
    const Vec largest = line.largest(logits), weight = line.spread(targets.weights, 1);
    if (objective.accuracy)
      scores.correct += count_correct(line, logits, largest, targets.labels, values);
    const Vec total = exponentiate(line, logits, largest, powers);
    const Vec log_total = log(total), inverse = Vec(1) / total, factor = weight * scale;

    // `target(offset, lanes)` gives the targets, whose sum in each row is `target_total`. They are
    // zero outside `targeted`, which is a part of the line that starts at `start`.
    const auto against = [&](const auto& targeted, Index start, const auto& target,
                             Vec target_total) FASTNN_LAMBDA {
      const Vec loss = targeted.sum([&](Index i, auto lanes) FASTNN_LAMBDA {
        return CrossEntropy::value(lanes.load(logits + start + i) - largest, log_total,
                                   target(start + i, lanes));
      });
      scores.loss += line.total(math::weighted(weight, loss));
      if (objective.errors) {
        add_errors(scores, line, [&](Index i, auto lanes) FASTNN_LAMBDA {
          return load(powers + i) * inverse - target(i, lanes);
        });
      }
      if (!out) return;
      const auto write = [&](Index first, Index count, const auto& wanted) FASTNN_LAMBDA {
        each_vector(count, [&](Index i, auto lanes) FASTNN_LAMBDA {
          const Vec probability = load(powers + first + i) * inverse;
          lanes.store(
              out + first + i,
              CrossEntropy::gradient(probability, wanted(first + i, lanes), target_total) * factor);
        });
      };
      if (targeted.length < line.length) write(0, line.length, [](Index, auto) { return Vec(0); });
      write(start, targeted.length, target);
    };
    if (values) {
      const auto target = [&](Index i, auto lanes) FASTNN_LAMBDA { return lanes.load(values + i); };
      return against(line, 0, target, line.sum(target));
    }
    const Ints labels = line.spread(targets.labels);
    auto targeted = line;
    const Index start = targeted.narrow_to(targets.labels);
    against(
        targeted, start,
        [&](Index i, auto) FASTNN_LAMBDA { return select(line.columns(i) == labels, 1, 0); }, 1);
  };
  each_line(x, targets.values, gradient, rows, cols, formula);
  return scores;
}

// The metrics of an element-wise loss whose predictions are the `Link` of x.
template <class Link>
Scores measure(const Objective& objective, bool by_entry, const Matrix& x, const Targets& targets,
               Index rows, Index cols) {
  Scores scores{};
  const auto formula = [&](const auto& line, const Real* outputs, const Real* values,
                           Real*) FASTNN_LAMBDA {
    if (objective.accuracy && by_entry) {
      scores.correct += line.total(line.sum([&](Index i, auto lanes) FASTNN_LAMBDA {
        return math::same_side(Link::value(lanes.load(outputs + i)), lanes.load(values + i));
      }));
    } else if (objective.accuracy) {
      scores.correct += count_correct(line, outputs, line.largest(outputs), targets.labels, values);
    }
    if (!objective.errors || !values) return;
    add_errors(scores, line, [&](Index i, auto lanes) FASTNN_LAMBDA {
      return Link::value(lanes.load(outputs + i)) - lanes.load(values + i);
    });
  };
  each_line(x, targets.values, {}, rows, cols, formula);
  if (by_entry) scores.correct /= double(cols);
  return scores;
}

template <class Formula>
double elementwise_loss(Formula formula, const Matrix& x, const Targets& targets,
                        const Matrix& gradient, Real scale, Index rows, Index cols) {
  typedef double Totals __attribute__((vector_size(kLanes * sizeof(double))));
  Totals totals{};
  const auto add_line = [&](const auto& line, const Real* outputs, const Real* values,
                            Real* out) FASTNN_LAMBDA {
    const Vec weight = line.spread(targets.weights, 1), factor = weight * scale;
    const Vec loss = line.lane_sums([&](Index i, auto lanes) FASTNN_LAMBDA {
      const Vec output = lanes.load(outputs + i), target = lanes.load(values + i);
      if (out) lanes.store(out + i, formula.gradient(output, target) * factor);
      return formula.value(output, target);
    });
    totals += __builtin_convertvector(line.in_rows(math::weighted(weight, loss)).v, Totals);
  };
  // Transposing padded rows takes longer than a formula with no logarithm.
  const bool is_quick = x.padded && !Formula::kBinary && !std::is_same_v<Formula, math::Poisson>;
  each_line(x, targets.values, gradient, rows, cols, add_line, is_quick ? 0 : kNarrowLine);
  double total = 0;
  for (int lane = 0; lane < least(kLanes, is_quick ? cols : kLanes); ++lane) total += totals[lane];
  return total;
}

}  // namespace

void entry_gradients(const Objective& objective, const Real* x, const Real* targets, Real* gradient,
                     Real scale, Index count) {
  with_elementwise_loss(objective.loss, objective.delta, [&](auto formula) {
    each_vector(count, [&](Index i, auto lanes) FASTNN_LAMBDA {
      lanes.store(gradient + i,
                  formula.gradient(lanes.load(x + i), lanes.load(targets + i)) * scale);
    });
  });
}

Scores score(const Objective& objective, const Matrix& x, const Targets& targets,
             const Matrix& gradient, double scale, Index rows, Index cols, Real* scratch) {
  Scores scores{};
  if (objective.loss == Loss::cross_entropy) {
    scores = cross_entropy(objective, x, targets, gradient, Real(scale), rows, cols, scratch);
  }
  with_elementwise_loss(objective.loss, objective.delta, [&]<class Formula>(Formula formula) {
    if (objective.accuracy || objective.errors) {
      const bool by_entry = !targets.labels && (Formula::kBinary || cols == 1);
      scores = measure<typename Formula::Link>(objective, by_entry, x, targets, rows, cols);
    }
    if constexpr (!std::is_same_v<Formula, math::NoLoss>) {
      scores.loss =
          elementwise_loss(formula, x, targets, gradient, Real(scale / double(cols)), rows, cols) /
          double(cols);
    }
  });
  scores.squared_error /= double(cols);
  scores.absolute_error /= double(cols);
  return scores;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
