#include "cpu/schedule/stages.h"

#include "cpu/kernels/rows.h"
#include "cpu/schedule/dense.h"
#include "cpu/schedule/stage_rows.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Returns whether the stage could take its input.
bool forward_rows(const Rows& r, Real* scratch) {
  const Stage& stage = r.stage;
  switch (stage.kind) {
    case StageKind::map:
      rescale(r.x, Real(stage.scale), Real(stage.offset), r.y, r.count, r.outputs);
      finish({.out = r.y, .activation = stage.activation}, 0, 0, r.y.data, r.y.row, r.count,
             r.outputs);
      break;
    case StageKind::softmax:
      softmax(r.x, {}, r.y, r.count, r.outputs, scratch);
      break;
    case StageKind::curve:
      activate(stage.curve, r.x, {}, r.y, r.count, r.outputs);
      break;
    case StageKind::dropout:
      drop_out(stage, r.origin, r.x, r.y, r.count);
      break;
    case StageKind::normalize:
      return normalize(stage, r.x, {}, r.y, r.count);
    case StageKind::standardize:
      standardize(r.x, {}, r.y, r.count, r.outputs, Real(stage.epsilon));
      break;
    case StageKind::affine:
      rescale_columns(r.x, r.values_of(stage.kernel), r.values_of(stage.bias), r.y, r.count,
                      r.outputs);
      break;
    case StageKind::embedding:
      return r.embedding().forward(r.values_of(stage.kernel), r.x, r.y, r.count);
    case StageKind::dense:
      break;
  }
  return true;
}

// Gives the gradient at the stage's input.
void backward_rows(const Rows& r) {
  const Stage& stage = r.stage;
  switch (stage.kind) {
    case StageKind::map:
      return rescale(r.delta, Real(stage.scale), 0, r.below, r.count, r.outputs);
    case StageKind::softmax:
      return softmax_gradient(r.y, r.delta, r.below, r.count, r.outputs);
    case StageKind::curve:
      return activate(stage.curve, r.x, r.delta, r.below, r.count, r.outputs);
    case StageKind::dropout:
      return drop_out(stage, r.origin, r.delta, r.below, r.count);
    case StageKind::normalize:
      return void(normalize(stage, r.x, r.delta, r.below, r.count));
    case StageKind::standardize:
      return standardize(r.x, r.delta, r.below, r.count, r.outputs, Real(stage.epsilon));
    case StageKind::affine:
      return rescale_columns(r.delta, r.values_of(stage.kernel), nullptr, r.below, r.count,
                             r.outputs);
    case StageKind::embedding:
      return r.embedding().input_gradient(r.delta, r.below, r.count);
    case StageKind::dense:
      return;
  }
}

void other_gradients(const Crew& crew, const Rows& r, const Sink& sink) {
  const Epilogue kernel = sink.epilogue(r.weights, r.stage.kernel);
  if (r.stage.kind == StageKind::affine) {
    const Epilogue bias = sink.epilogue(r.weights, r.stage.bias);
    return crew.each_span(r.outputs, 2.0 * double(r.count) / kLanes, kStrip,
                          [&](Index first, Index count) {
                            column_gradients(r.x, r.delta, kernel, bias, r.count, first, count);
                          });
  }
  const Embedding embedding = r.embedding();
  const double terms = double(r.count) * forward_cycles(r.stage) / double(embedding.vocabulary);
  const double cycles =
      terms + (kernel.is_plain_descent() ? 0 : 10.0 * double(embedding.units) / kLanes);
  crew.each_span(embedding.vocabulary, cycles, kLineLength, [&](Index first, Index count) {
    embedding.kernel_gradient(r.x, r.delta, r.count, kernel, first, count, crew.workspace.scratch);
  });
}

}  // namespace

Buffers make_buffers(Arena& arena, const Plan& plan, int first, int last, Index rows,
                     bool with_deltas) {
  const int count = plan.stage_count + 1;
  const Buffers buffers{arena.take<Matrix>(count), arena.take<Matrix>(count)};
  for (int i = 0; i < count; ++i) {
    const Stage &before = plan.stages[i ? i - 1 : 0], &after = plan.stages[least(i, count - 2)];
    const Index width = i ? before.outputs : after.inputs;
    const auto make = [&](bool wanted) {
      if (!wanted || i < first || i > last) return Matrix{};
      if (before.positions * after.positions == 1) return make_matrix(arena, rows, width);
      return Matrix{arena.take<Real>(rows * width), width};
    };
    buffers.values[i] = make(true);
    buffers.deltas[i] = make(with_deltas && learns_before(plan, i));
  }
  return buffers;
}

void Stages::forward(const Crew& crew, const Buffers& buffers, Index rows) const {
  for (int i = first; i < last; ++i) {
    const Stage& stage = plan.stages[i];
    if (stage.kind == StageKind::dense) {
      dense_forward(crew, *this, buffers, i, rows);
      continue;
    }
    crew.each_span(rows, forward_cycles(stage), 1, [&](Index start, Index count) {
      if (!forward_rows({*this, buffers, i, start, count}, crew.workspace.scratch))
        crew.team.stop(Status::bad_features);
    });
  }
}

void Stages::backward(const Crew& crew, const Buffers& buffers, Index rows,
                      const Sink& sink) const {
  for (int i = last - 1; i >= first && buffers.deltas[i + 1]; --i) {
    const Stage& stage = plan.stages[i];
    if (stage.kind == StageKind::dense) {
      dense_backward(crew, *this, buffers, i, rows, sink);
      continue;
    }
    const Rows r(*this, buffers, i, 0, rows);
    if (r.below) {
      crew.each_span(rows, forward_cycles(stage), 1, [&](Index start, Index count) {
        const Rows part(*this, buffers, i, start, count);
        backward_rows(part);
        apply_slope(activation_before(plan, i), part.x, part.below, part.below, part.count,
                    part.inputs);
      });
    }
    if (stage.learns()) other_gradients(crew, r, sink);
  }
}

bool learns_before(const Plan& plan, int stage) {
  return stage > 0 && (plan.stages[stage - 1].learns() || learns_before(plan, stage - 1));
}

void apply_slope(Activation activation, const Matrix& y, const Matrix& gradient, const Matrix& out,
                 Index rows, Index cols) {
  if (activation == Activation::linear && out.data == gradient.data) return;
  Epilogue epilogue{.kind = Finish::slope, .out = out, .activation = activation, .other = y};
  epilogue.out.padded &= y.padded && gradient.padded;
  finish(epilogue, 0, 0, gradient.data, gradient.row, rows, cols);
}

double forward_cycles(const Stage& stage) {
  const double vectors = double(stage.outputs) / kLanes, rows = double(stage.positions);
  if (stage.kind == StageKind::dense)
    return vectors * (double(stage.inputs) / rows / 2 + 8) + 4 * rows;
  if (stage.kind == StageKind::embedding) return vectors * 4 + 6 * double(stage.inputs);
  return vectors * (stage.kind == StageKind::curve ? 24 : 8) + 4 * rows;
}

Index widest(const Plan& plan) {
  Index width = plan.stages[0].inputs;
  for (int i = 0; i < plan.stage_count; ++i) width = greatest(width, plan.stages[i].outputs);
  return width;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
