#include "cpu/schedule/survey.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

constexpr Index kPatchRows = 64;

Index patch_cols(const Weights& w) {
  return w.stored_rows() == 1 && !w.value.jump ? kPatchRows * kStrip : kStrip;
}

double sum_in_order(const double* terms, Index count) {
  double total = 0;
  for (Index i = 0; i < count; ++i) total += terms[i];
  return total;
}

}  // namespace

struct Survey::Patch {
  const Weights& weights;
  int entry;
  Index number, i, j, rows, cols;

  // Calls `body(offset, lanes, turn)` for each vector. The offset is from a matrix's start, and
  // neighbours take turns, up to kTileVectors.
  template <class Body>
  FASTNN_INLINE void each(const Body& body) const {
    const Matrix value = weights.stored(weights.value.data);
    const Index whole = cols / kStrip * kStrip, rest = cols - whole;
    for (Index r = 0, at = value.at(i, j) - value.data; r < rows; ++r, at += value.row) {
      for (Index c = at; c < at + whole; c += kStrip) {
        unrolled<kTileVectors>([&](auto v) FASTNN_LAMBDA { body(c + v * kLanes, Whole{}, v); });
      }
      each_vector(rest, [&](Index c, auto lanes) FASTNN_LAMBDA { body(at + whole + c, lanes, 0); });
    }
  }

  template <class Term>
  FASTNN_INLINE double sum(const Term& term) const {
    Vec sums[kTileVectors], total = 0;
    unrolled<kTileVectors>([&](auto v) FASTNN_LAMBDA { sums[v] = 0; });
    each([&](Index at, auto lanes, auto v) FASTNN_LAMBDA { sums[v] = sums[v] + term(at, lanes); });
    unrolled<kTileVectors>([&](auto v) FASTNN_LAMBDA { total = total + sums[v]; });
    return sum_lanes(total);
  }

  double penalty() const {
    const Real* const w = weights.value.data;
    const auto magnitude = [&](Index at, auto lanes)
                               FASTNN_LAMBDA { return math::magnitude(lanes.load(w + at)); };
    const auto square = [&](Index at, auto lanes)
                            FASTNN_LAMBDA { return lanes.load(w + at) * lanes.load(w + at); };
    return math::penalty_value(weights.penalty, weights.penalty.l1 ? sum(magnitude) : 0,
                               weights.penalty.l2 ? sum(square) : 0);
  }
};

Survey::Survey(Arena& arena, const Plan& plan, const Weights* weights, const Layout& layout)
    : weights_(weights),
      first_by_columns_(plan.parameter_count),
      end_by_columns_(0),
      first_of_head_(plan.parameter_count),
      end_of_head_(plan.parameter_count),
      shares_head_(layout.pieces > 1) {
  for (int i = layout.sliced; i < layout.body; ++i) {
    const int kernel = plan.stages[i].kernel;
    if (kernel == kAbsent) continue;
    first_by_columns_ = int(least(first_by_columns_, kernel));
    end_by_columns_ = kernel + 1;
  }
  const bool has_head = layout.pieces > 0;  // an empty layout has none
  for (int i = plan.stage_count - 1; i >= layout.body && has_head; --i) {
    if (plan.stages[i].kernel != kAbsent) first_of_head_ = plan.stages[i].kernel;
  }
  for (int entry = 0; weights[entry].rows; ++entry) {
    const Weights& w = weights[entry];
    has_penalties_ |= w.penalty && w.parameter < first_of_head_;
    patches_ += ceil_div(w.stored_rows(), kPatchRows) * ceil_div(w.stored_cols(), patch_cols(w));
  }
  if (!has_penalties_ && !layout.stores_gradients) patches_ = 0;
  penalties_ = arena.take<double>(2 * patches_);
  squares_ = penalties_ + patches_;
  for (Index n = 0; n < 2 * patches_; ++n) penalties_[n] = 0;
}

template <class Work>
void Survey::each_patch(const Team& team, Index part, const Work& work) const {
  Index first = 0;
  for (int entry = 0; weights_[entry].rows; ++entry) {
    const Weights& w = weights_[entry];
    const int p = w.parameter;
    const Index rows = w.stored_rows(), cols = w.stored_cols(), width = patch_cols(w);
    const Index down = ceil_div(rows, kPatchRows), across = ceil_div(cols, width);
    const bool by_columns = first_by_columns_ <= p && p < end_by_columns_;
    const Index lines = by_columns ? across : down, each = by_columns ? down : across;
    const Span span = p < first_of_head_ || shares_head_ ? w.share(lines, part, team.size)
                                                         : Span(part ? 0 : lines, 0, 1);
    for (Index n = span.first * each; n < (span.first + span.count) * each; ++n) {
      const Index i = (by_columns ? n % down : n / across) * kPatchRows;
      const Index j = (by_columns ? n / down : n % across) * width;
      work(Patch{w, entry, first + n, i, j, least(kPatchRows, rows - i), least(width, cols - j)});
    }
    first += down * across;
  }
}

void Survey::count_penalties(Team& team, double factor) const {
  if (!has_penalties_) return;
  team.each(team.size, [&](Index part) {
    each_patch(team, part, [&](const Patch& patch) {
      if (patch.weights.penalty && patch.weights.parameter < first_of_head_)
        penalties_[patch.number] += factor * patch.penalty();
    });
  });
}

double Survey::head_penalty(const Weights* weights, Index piece, Index pieces,
                            double factor) const {
  double total = 0;
  for (int p = first_of_head_; p < end_of_head_; ++p) {
    const Weights& w = weights[p];
    if (!w.penalty) continue;
    const Span rows(w.stored_rows(), piece, pieces);
    const Index end = rows.first + rows.count, cols = w.stored_cols(), width = patch_cols(w);
    for (Index i = rows.first; i < end; i += kPatchRows) {
      for (Index j = 0; j < cols; j += width) {
        const Patch patch{w, p, 0, i, j, least(kPatchRows, end - i), least(width, cols - j)};
        total += factor * patch.penalty();
      }
    }
  }
  return total;
}

double Survey::penalty_total() const { return sum_in_order(penalties_, patches_); }

void Survey::add_penalty_gradients(Team& team) const {
  if (!has_penalties_) return;
  team.each(team.size, [&](Index part) {
    each_patch(team, part, [&](const Patch& patch) {
      const Weights w = patch.weights;
      if (w.frozen || !w.penalty) return;
      const math::Adjustment<Real> adjust(w.penalty, 1, 1);
      patch.each([&](Index at, auto lanes, auto) FASTNN_LAMBDA {
        lanes.store(w.gradient + at,
                    adjust(lanes.load(w.gradient + at), lanes.load(w.value.data + at)));
      });
    });
  });
}

void Survey::clip_and_update(Team& team, double limit, const Sink& update, Index rows,
                             double& norms) const {
  team.each(team.size, [&](Index part) {
    each_patch(team, part, [&](const Patch& patch) {
      const Weights w = patch.weights;
      if (w.frozen) return;
      const math::Adjustment<Real> adjust(w.penalty, update.coefficients->penalty, 1);
      const bool is_penalised = !adjust.changes_nothing();
      squares_[patch.number] = patch.sum([&](Index at, auto lanes) FASTNN_LAMBDA {
        Vec gradient = lanes.load(w.gradient + at);
        if (is_penalised) gradient = adjust(gradient, lanes.load(w.value.data + at));
        return gradient * gradient;
      });
    });
  });
  team.each(team.size, [&](Index part) {
    const double norm = math::sqrt(sum_in_order(squares_, patches_));
    if (!__builtin_isfinite(norm)) return team.stop(Status::diverged);
    if (part == 0) norms += double(rows) * norm;
    Sink scaled = update;
    scaled.scale = math::clipping_scale(norm, limit);
    each_patch(team, part, [&](const Patch& patch) {
      if (patch.weights.frozen) return;
      const Matrix gradient = patch.weights.stored(patch.weights.gradient);
      finish(scaled.epilogue(weights_, patch.entry), patch.i, patch.j,
             gradient.at(patch.i, patch.j), gradient.row, patch.rows, patch.cols);
    });
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
