#include "cpu/schedule/working_set.h"

#include "cpu/kernels/entrywise.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Copying in and out costs about as much as one step on a small batch.
constexpr Index kUsesWorthCopying = 4;

enum class Order { rows, strips, transposed, transposed_strips };

// Gives `weights` new memory in that order, for its value and `extras` more such arrays. Returns
// the size of one.
Index rearrange(Arena& arena, Weights& weights, Order order, int extras) {
  const Index rows = weights.rows, cols = weights.cols;
  Matrix& value = weights.value = {nullptr, padded_stride(cols), 1, 0, true};
  Index size = rows * value.row;
  if (order == Order::transposed) {
    value = {nullptr, 1, padded_stride(rows), 0, true};
    size = cols * value.col;
  } else if (order == Order::transposed_strips) {
    value = {nullptr, 1, kStrip, (cols - 1) * kStrip, true};
    size = cols * round_up(rows, kStrip);
  } else if (order == Order::strips && cols > kStrip) {
    value = {nullptr, kStrip, 1, (rows - 1) * kStrip, true};
    size = rows * round_up(cols, kStrip);
  }
  value.data = arena.take<Real>((1 + extras) * size);
  return size;
}

Order kernel_order(const Plan& plan, int i, const Layout& layout, bool training) {
  const Stage& stage = plan.stages[i];
  if (stage.kind != StageKind::dense) return Order::rows;
  const Tensor& kernel = plan.parameters[stage.kernel];
  // A gradient's norm is summed in the order of its rows, which must be the same in a short call.
  const bool narrow = is_narrow(kernel.cols, kernel.rows) && !(i == 0 && layout.uses_entries) &&
                      !layout.stores_gradients;
  // The team cuts a body's gradient by strips. A head's is summed, which needs plain rows.
  if (training && i < layout.body)
    return narrow && i < layout.sliced ? Order::transposed_strips : Order::strips;
  return narrow ? Order::transposed : training ? Order::rows : Order::strips;
}

}  // namespace

WorkingSet::WorkingSet(Arena& arena, const Plan& plan, const Training* training,
                       const Layout& layout, Index uses)
    : plan_(plan),
      training_(training),
      slots_(training ? slot_count(training->optimizer.rule) : 0),
      weights_(view_weights(arena, plan)),
      has_copies_(uses >= kUsesWorthCopying) {
  const auto prepare = [&](int p, Order order, bool is_copy) {
    Weights& w = weights_[p];
    const int slots = w.frozen ? 0 : slots_;
    const Index size = is_copy ? rearrange(arena, w, order, slots) : w.rows * w.cols;
    for (int s = 0; s < slots; ++s) {
      w.slots[s] = is_copy ? w.value.data + (1 + s) * size : view(training->slots[s][p]).data;
    }
    if (layout.stores_gradients && !w.frozen) w.gradient = arena.take<Real>(size);
  };
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    const bool is_copy = has_copies_ && stage.kind != StageKind::embedding;
    if (stage.kernel != kAbsent)
      prepare(stage.kernel, kernel_order(plan, i, layout, training), is_copy);
    if (stage.bias != kAbsent) prepare(stage.bias, Order::rows, is_copy);
  }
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
    for (int p = 0; p < plan_.parameter_count; ++p) {
      const Span cols(plan_.parameters[p].cols, part, parts, kStrip);
      const auto move = [&](const Tensor& tensor, Real* data) {
        Matrix own = weights_[p].value;
        own.data = data;
        const Matrix theirs = view(tensor).from(0, cols.first), ours = own.from(0, cols.first);
        copy(to_caller ? theirs : ours, to_caller ? ours : theirs, tensor.rows, cols.count);
      };
      const Weights& w = weights_[p];
      if (cols.count == 0 || w.value.data == plan_.parameters[p].data || (w.frozen && to_caller))
        continue;
      move(plan_.parameters[p], w.value.data);
      for (int s = 0; s < slots_ && !w.frozen; ++s) move(training_->slots[s][p], w.slots[s]);
    }
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
