#include "cpu/schedule/weights.h"

namespace fastnn::cpu::FASTNN_BUILD {

Weights Weights::part(Index first, Index count) const {
  Weights part = *this;
  part.value = value.from(first);
  part.rows = count;
  const Index offset = part.value.data - value.data;
  for (Real*& slot : part.slots) slot += slot ? offset : 0;
  part.gradient += gradient ? offset : 0;
  return part;
}

Weights* view_weights(Arena& arena, const Plan& plan) {
  Weights* const weights = arena.take<Weights>(plan.parameter_count);
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    const auto add = [&](int p, Penalty penalty) {
      if (p == kAbsent) return;
      const Tensor& tensor = plan.parameters[p];
      const Index rows = stage.kind == StageKind::embedding ? 1 : tensor.rows;
      weights[p] = {view(tensor), rows, tensor.rows * tensor.cols / rows, penalty, stage.frozen};
    };
    add(stage.kernel, stage.penalty);
    add(stage.bias, {});
  }
  return weights;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
