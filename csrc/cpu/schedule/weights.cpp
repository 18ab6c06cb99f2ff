#include "cpu/schedule/weights.h"

namespace fastnn::cpu::FASTNN_BUILD {

Weights Weights::part(Index i, Index j, Index part_rows, Index part_cols) const {
  Weights part = *this;
  part.value = value.from(i, j);
  part.rows = part_rows;
  part.cols = part_cols;
  part.top += i;
  part.left += j;
  const Index offset = part.value.data - value.data;
  for (Real*& slot : part.slots) slot += slot ? offset : 0;
  part.gradient += gradient ? offset : 0;
  return part;
}

Span Weights::share(Index total, Index part, Index parts, Index unit) const {
  if (portion == Portion::whole || parts == 1) return {total, part, parts, unit};
  const Span keepers(parts, portion == Portion::second_half, 2);
  if (part < keepers.first || part >= keepers.first + keepers.count) return {0, 0, 1};
  return {total, part - keepers.first, keepers.count, unit};
}

Weights* view_weights(Arena& arena, const Plan& plan) {
  Weights* const weights = arena.take<Weights>(2 * plan.parameter_count);
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    const auto add = [&](int p, Penalty penalty) {
      if (p == kAbsent) return;
      const Tensor& tensor = plan.parameters[p];
      const Index rows = stage.kind == StageKind::embedding ? 1 : tensor.rows;
      weights[p] = {view(tensor), rows, tensor.rows * tensor.cols / rows, penalty, stage.frozen};
      weights[plan.parameter_count + p] = {};
    };
    add(stage.kernel, stage.penalty);
    add(stage.bias, {});
  }
  return weights;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
