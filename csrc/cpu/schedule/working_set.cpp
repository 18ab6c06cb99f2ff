#include "cpu/schedule/working_set.h"

#include "cpu/kernels/entrywise.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Copying in and out costs about as much as one step on a small batch.
constexpr Index kUsesWorthCopying = 4;

// Gives `weights` new memory in that order, for its value and `extras` more such arrays. Returns
// the size of one.
Index rearrange(Arena& arena, Weights& weights, Order order, int extras) {
  const Index rows = weights.rows, cols = weights.cols;
  Matrix& value = weights.value = {nullptr, padded_stride(cols), 1, 0, true};
  Index size = rows * value.row;
  if (order == Order::transposed) {
    value = {nullptr, 1, padded_stride(rows), 0, true};
    size = cols * value.col;
  } else if (order == Order::strips && cols > kStrip) {
    value = {nullptr, kStrip, 1, (rows - 1) * kStrip, true};
    size = rows * round_up(cols, kStrip);
  }
  value.data = arena.take<Real>((1 + extras) * size);
  return size;
}

// A prefetcher that has learnt to hop from strip to strip goes on for several more.
Index gap_after(const Matrix& value) {
  return kThreadGap + least(8 * value.jump, kCoreCacheBytes / Index(sizeof(Real)));
}

bool is_better_transposed(const Tensor& kernel, const Layout& layout) {
  // A gradient's norm is summed in the order of its rows, which must be the same in a short call.
  return is_narrow(kernel.cols, kernel.rows) && !layout.stores_gradients;
}

Order kernel_order(const Plan& plan, int i, const Layout& layout, bool training) {
  const Stage& stage = plan.stages[i];
  if (stage.kind != StageKind::dense) return Order::rows;
  const bool narrow = is_better_transposed(plan.parameters[stage.kernel], layout) &&
                      !(i == 0 && layout.uses_entries);
  // The team cuts a body's gradient by strips. A head's is summed, which needs plain rows.
  if (training && i < layout.body) return Order::strips;
  return narrow ? Order::transposed : training ? Order::rows : Order::strips;
}

}  // namespace

WorkingSet::WorkingSet(Arena& arena, const Plan& plan, const Training* training,
                       const Layout& layout, Index uses)
    : plan_(plan),
      training_(training),
      slots_(training ? slot_count(training->optimizer.rule) : 0),
      weights_(view_weights(arena, plan, layout.body + layout.slices)),
      entries_(plan.parameter_count),
      has_copies_(uses >= kUsesWorthCopying) {
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    const bool is_copy = has_copies_ && stage.kind != StageKind::embedding;
    if (const Halving cut = halving(plan, layout, i); cut != Halving::none) {
      prepare_halves(arena, layout, i, cut);
    } else if (i + 1 == layout.sliced) {
      prepare_portions(arena, layout, stage.kernel, int(layout.slices), true);
    } else if (stage.kernel != kAbsent) {
      prepare(arena, layout, stage.kernel, kernel_order(plan, i, layout, training), is_copy);
    }
    if (stage.bias != kAbsent) prepare(arena, layout, stage.bias, Order::rows, is_copy);
  }
}

void WorkingSet::prepare(Arena& arena, const Layout& layout, int entry, Order order, bool is_copy) {
  Weights& w = weights_[entry];
  const int slots = w.frozen ? 0 : slots_;
  const Index size = is_copy ? rearrange(arena, w, order, slots) : w.rows * w.cols;
  for (int s = 0; s < slots; ++s) {
    w.slots[s] = is_copy ? w.value.data + (1 + s) * size : view(training_->slots[s][entry]).data;
  }
  if (layout.stores_gradients && !w.frozen) w.gradient = arena.take<Real>(size);
}

void WorkingSet::prepare_portions(Arena& arena, const Layout& layout, int p, int count,
                                  bool by_inputs) {
  if (!has_copies_) prepare(arena, layout, p, Order::rows, false);
  Weights whole = weights_[p];
  whole.portions = count;
  whole.second = entries_;
  entries_ += count - 1;
  const Order order =
      is_better_transposed(plan_.parameters[p], layout) ? Order::transposed : Order::strips;
  const auto keeper = [&](Index portion) { return portion * layout.threads / count; };
  for (int portion = 0; portion < count; ++portion) {
    const int entry = whole.entry_of(portion);
    const Span span(by_inputs ? whole.rows : whole.cols, portion, count, kLineLength);
    Weights& w = weights_[entry] = by_inputs ? whole.part(span.first, 0, span.count, whole.cols)
                                             : whole.part(0, span.first, whole.rows, span.count);
    w.portion = portion;
    if (!has_copies_) continue;
    prepare(arena, layout, entry, order, true);
    if (layout.threads > 1 && keeper(portion) != keeper(portion + 1))
      arena.take<Real>(gap_after(w.value));
  }
}

void WorkingSet::prepare_halves(Arena& arena, const Layout& layout, int i, Halving cut) {
  const int p = plan_.stages[i].kernel;
  const bool by_inputs = cut == Halving::inputs;
  const Index stride = padded_stride(by_inputs ? weights_[p].cols : weights_[p].rows);
  const Index spacing = layout.batch * stride + kThreadGap;
  Real* const sums = by_inputs || i > 0 ? arena.take<Real>(2 * spacing) : nullptr;
  prepare_portions(arena, layout, p, 2, by_inputs);
  for (int half = 0; sums && half < 2; ++half)
    weights_[weights_[p].entry_of(half)].sums = {sums + half * spacing, stride, 1, 0, true};
}

void WorkingSet::load(const Crew& crew) const {
  if (has_copies_) transfer(crew, false);
}

void WorkingSet::store(const Crew& crew) const {
  if (has_copies_) transfer(crew, true);
  if (training_->optimizer.rule == Rule::store) return;
  const Index parts = crew.team.size;
  crew.team.each(parts, [&](Index part) {
    for (int p = 0; p < plan_.parameter_count; ++p) {
      const Tensor& parameter = plan_.parameters[p];
      const Span span(parameter.rows * parameter.cols, part, parts, kStrip);
      if (!weights_[p].frozen && !all_finite(view(parameter).data + span.first, span.count)) {
        crew.team.stop(Status::diverged);
      }
    }
  });
}

void WorkingSet::transfer(const Crew& crew, bool to_caller) const {
  const Index parts = crew.team.size;
  crew.team.each(parts, [&](Index part) {
    for (int entry = 0; entry < entries_; ++entry) {
      const Weights& w = weights_[entry];
      const int p = w.parameter;
      const Span cols = w.share(w.cols, part, parts, kStrip);
      const auto move = [&](const Tensor& tensor, Real* data) {
        Matrix own = w.value;
        own.data = data;
        const Matrix theirs = view(tensor).from(w.top, w.left + cols.first);
        const Matrix ours = own.from(0, cols.first);
        copy(to_caller ? theirs : ours, to_caller ? ours : theirs, w.rows, cols.count);
      };
      if (cols.count == 0 || w.value.data == plan_.parameters[p].data || (w.frozen && to_caller))
        continue;
      move(plan_.parameters[p], w.value.data);
      for (int s = 0; s < slots_ && !w.frozen; ++s) move(training_->slots[s][p], w.slots[s]);
    }
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
