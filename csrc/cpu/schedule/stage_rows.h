// One stage's matrices for some examples, with a row for each position.
#pragma once

#include "cpu/kernels/embedding.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

struct Rows {
  const Stage& stage;
  const Plan& plan;
  const Weights* weights;
  Origin origin;
  Index count, inputs, outputs;
  Matrix x, y, delta, below;

  FASTNN_INLINE Rows(const Stages& stages, const Buffers& buffers, int i, Index first,
                     Index examples)
      : stage(stages.plan.stages[i]),
        plan(stages.plan),
        weights(stages.weights),
        origin(buffers.origin),
        count(examples),
        inputs(stage.inputs),
        outputs(stage.outputs),
        x(buffers.values[i].from(first)),
        y(buffers.values[i + 1].from(first)) {
    origin.row += first;
    if (buffers.deltas) {
      delta = buffers.deltas[i + 1].from(first);
      below = buffers.deltas[i].from(first);
    }
    if (stage.positions == 1) return;
    count *= stage.positions;
    x.row = below.row = inputs /= stage.positions;
    y.row = delta.row = outputs /= stage.positions;
  }

  FASTNN_INLINE const Real* values_of(int parameter) const {
    return parameter == kAbsent ? nullptr : weights[parameter].value.data;
  }
  FASTNN_INLINE Embedding embedding() const { return {stage, plan.parameters[stage.kernel]}; }
};

}  // namespace fastnn::cpu::FASTNN_BUILD
