#include "cpu/schedule/working_set.h"

#include "cpu/kernels/rows.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Copying in and out costs about as much as one step on a small batch.
constexpr Index kUsesWorthCopying = 4;

enum class Order { rows, strips, transposed, transposed_strips };

Weights make_weights(Arena& arena, const Tensor& shape, Order order, int slots) {
  Matrix value{nullptr, padded_stride(shape.cols), 1, 0, true};
  Index size = shape.rows * value.row;
  if (order == Order::transposed) {
    value = {nullptr, 1, padded_stride(shape.rows), 0, true};
    size = shape.cols * value.col;
  } else if (order == Order::transposed_strips) {
    value = {nullptr, 1, kStrip, (shape.cols - 1) * kStrip, true};
    size = shape.cols * round_up(shape.rows, kStrip);
  } else if (order == Order::strips && shape.cols > kStrip) {
    value = {nullptr, kStrip, 1, (shape.rows - 1) * kStrip, true};
    size = shape.rows * round_up(shape.cols, kStrip);
  }
  value.data = arena.take<Real>((1 + slots) * size);
  Weights weights{value, {}};
  for (int s = 0; s < slots; ++s) weights.slots[s] = value.data + (1 + s) * size;
  return weights;
}

}  // namespace

WorkingSet::WorkingSet(Arena& arena, const Plan& plan, const Training* training,
                       const Layout& layout, Index uses)
    : plan_(plan),
      training_(training),
      slots_(training ? slot_count(training->optimizer.rule) : 0),
      weights_(view_weights(arena, plan)),
      is_copy_(uses >= kUsesWorthCopying) {
  const auto prepare = [&](int p, Order order) {
    if (p == kAbsent) return;
    for (int s = 0; s < slots_; ++s) weights_[p].slots[s] = view(training->slots[s][p]).data;
    if (is_copy_) weights_[p] = make_weights(arena, plan.parameters[p], order, slots_);
  };
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    const bool narrow = is_narrow(stage.outputs, stage.inputs) && !(i == 0 && layout.uses_entries);
    // The team cuts a body's gradient by strips. A head's is summed, which needs plain rows.
    Order order = narrow ? Order::transposed : training ? Order::rows : Order::strips;
    if (training && i < layout.body)
      order = narrow && layout.slices ? Order::transposed_strips : Order::strips;
    prepare(stage.kernel, order);
    prepare(stage.bias, Order::rows);
  }
}

void WorkingSet::load(const Crew& crew) const {
  if (is_copy_) transfer(crew, false);
}

void WorkingSet::store(const Crew& crew) const {
  if (is_copy_) transfer(crew, true);
  const Index parts = crew.team.size;
  crew.team.each(parts, [&](Index part) {
    for (int p = 0; p < plan_.parameter_count; ++p) {
      const Tensor& parameter = plan_.parameters[p];
      const Span span(parameter.rows * parameter.cols, part, parts, kStrip);
      if (!all_finite(view(parameter).data + span.first, span.count)) {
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
      if (cols.count == 0) continue;
      move(plan_.parameters[p], weights_[p].value.data);
      for (int s = 0; s < slots_; ++s) {
        move(training_->slots[s][p], weights_[p].slots[s]);
      }
    }
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
