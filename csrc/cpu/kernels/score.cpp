#include "cpu/kernels/score.h"

#include "cpu/kernels/rows.h"
#include "math/loss.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Adds the sums of `error(place)`, squared and by magnitude.
template <class Line, class Error>
FASTNN_INLINE void add_errors(Scores& scores, const Line& line, const Error& error) {
  scores.squared_error +=
      line.total(line.sum([&](auto at) FASTNN_LAMBDA { return error(at) * error(at); }));
  scores.absolute_error +=
      line.total(line.sum([&](auto at) FASTNN_LAMBDA { return math::magnitude(error(at)); }));
}

template <class Line>
FASTNN_INLINE Real count_correct(const Line& line, RowSet x, Vec largest, const Index* labels,
                                 RowSet values) {
  const Ints wanted = labels ? line.by_row(labels) : line.find(values, line.largest(values));
  return line.total(select(line.find(x, largest) == wanted, 1, 0));
}

Scores cross_entropy(const Objective& objective, const Matrix& x, const Targets& targets,
                     const Matrix& gradient, Real scale, Index rows, Index cols, Real* scratch) {
  using math::CrossEntropy;
  Scores scores{};
  const auto formula = [&](const auto& line, RowSet logits, RowSet values,
                           RowSet out) FASTNN_LAMBDA {
    const Vec largest = line.largest(logits), weight = line.by_row(targets.weights, 1);
    if (objective.accuracy)
      scores.correct += count_correct(line, logits, largest, targets.labels, values);
    const RowSet powers = line.in_scratch(scratch);
    const Vec total = exponentiate(line, logits, largest, powers);
    const Vec log_total = log(total), inverse = Vec(1) / total, factor = weight * scale;
    const auto probability = [&](auto at) FASTNN_LAMBDA {
      return at.whole().load(powers) * at.own(inverse);
    };

    // `target(place)` gives the targets, whose sum in each row is `target_total`.
    const auto against = [&](const auto& target, Vec target_total, Vec loss) FASTNN_LAMBDA {
      scores.loss += line.total(math::weighted(weight, loss));
      if (objective.errors)
        add_errors(scores, line,
                   [&](auto at) FASTNN_LAMBDA { return probability(at) - target(at); });
      if (!out) return;
      line.each([&](auto at) FASTNN_LAMBDA {
        at.store(out, CrossEntropy::gradient(probability(at), target(at), at.own(target_total)) *
                          at.own(factor));
      });
    };
    if (values) {
      const auto target = [&](auto at) FASTNN_LAMBDA { return at.load(values); };
      return against(target, line.sum(target), line.sum([&](auto at) FASTNN_LAMBDA {
        return CrossEntropy::value(at.load(logits) - at.own(largest), at.own(log_total),
                                   target(at));
      }));
    }
    const Ints labels = line.by_row(targets.labels);
    against([&](auto at) FASTNN_LAMBDA { return select(at.columns() == at.own(labels), 1, 0); }, 1,
            CrossEntropy::value(line.pick(logits, targets.labels) - largest, log_total, Vec(1)));
  };
  each_line(x, targets.values, gradient, rows, cols, formula);
  return scores;
}

// The metrics of an element-wise loss whose predictions are the `Link` of x.
template <class Link>
Scores measure(const Objective& objective, bool by_entry, const Matrix& x, const Targets& targets,
               Index rows, Index cols) {
  Scores scores{};
  const auto formula = [&](const auto& line, RowSet outputs, RowSet values, RowSet) FASTNN_LAMBDA {
    if (objective.accuracy && by_entry) {
      scores.correct += line.total(line.sum([&](auto at) FASTNN_LAMBDA {
        return math::same_side(Link::value(at.load(outputs)), at.load(values));
      }));
    } else if (objective.accuracy) {
      scores.correct += count_correct(line, outputs, line.largest(outputs), targets.labels, values);
    }
    if (!objective.errors || !values) return;
    add_errors(scores, line, [&](auto at) FASTNN_LAMBDA {
      return Link::value(at.load(outputs)) - at.load(values);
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
  const auto add_line = [&](const auto& line, RowSet outputs, RowSet values,
                            RowSet out) FASTNN_LAMBDA {
    const Vec weight = line.by_row(targets.weights, 1), factor = weight * scale;
    const Vec loss = line.sum([&](auto at) FASTNN_LAMBDA {
      const Vec output = at.load(outputs), target = at.load(values);
      if (out) at.store(out, formula.gradient(output, target) * at.own(factor));
      return formula.value(output, target);
    });
    totals += __builtin_convertvector(line.in_rows(math::weighted(weight, loss)).v, Totals);
  };
  // Transposing padded rows of several columns takes longer than a formula with no logarithm.
  const bool is_quick = x.padded && !Formula::kBinary && !std::is_same_v<Formula, math::Poisson>;
  each_line(x, targets.values, gradient, rows, cols, add_line, is_quick ? 1 : kNarrowLine);
  double total = 0;
  for (int lane = 0; lane < least(kLanes, rows); ++lane) total += totals[lane];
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
