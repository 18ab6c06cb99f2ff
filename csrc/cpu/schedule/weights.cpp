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
  if (portions == 1) return {total, part, parts, unit};
  const Span keepers(parts, portion, portions);
  const Index count = greatest(1, keepers.count);
  if (part < keepers.first || part >= keepers.first + count) return {0, 0, 1};
  return {total, part - keepers.first, count, unit};
}

Weights* view_weights(Arena& arena, const Plan& plan, Index spare) {
  Weights* const weights = arena.take<Weights>(plan.parameter_count + spare + 1);
  for (Index i = 0; i <= spare; ++i) weights[plan.parameter_count + i].rows = 0;
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    const auto add = [&](int p, Penalty penalty) {
      if (p == kAbsent) return;
      const Tensor& tensor = plan.parameters[p];
      const Index rows = stage.kind == StageKind::embedding ? 1 : tensor.rows;
      weights[p] = {.value = view(tensor),
                    .rows = rows,
                    .cols = tensor.rows * tensor.cols / rows,
                    .penalty = penalty,
                    .frozen = stage.frozen,
                    .parameter = p,
                    .portions = 1};
    };
    add(stage.kernel, stage.penalty);
    add(stage.bias, {});
  }
  return weights;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
