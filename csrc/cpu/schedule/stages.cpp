#include "cpu/schedule/stages.h"

#include "cpu/kernels/rows.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

void forward_rows(const Stage& stage, const Matrix& x, const Matrix& y, Index rows, Real* scratch) {
  if (stage.kind == StageKind::softmax) return softmax(x, {}, y, rows, stage.outputs, scratch);
  rescale(x, Real(stage.scale), Real(stage.offset), y, rows, stage.outputs);
  finish({.out = y, .activation = stage.activation}, 0, 0, y.data, y.row, rows, stage.outputs);
}

// Gives the gradient at the stage's input.
void backward_rows(const Stage& stage, const Matrix& y, const Matrix& delta, const Matrix& out,
                   Index rows) {
  if (stage.kind == StageKind::softmax) return softmax_gradient(y, delta, out, rows, stage.outputs);
  rescale(delta, Real(stage.scale), 0, out, rows, stage.outputs);
}

// `input` holds the sparse form of `x`, if there is one.
void weight_gradients(const Crew& crew, const Weights* weights, const Stage& stage,
                      const Buffers& input, const Matrix& x, const Matrix& delta, Index rows,
                      const Sink& sink) {
  const Epilogue epilogue = sink.epilogue(weights, stage.kernel);
  const bool has_bias = stage.bias != kAbsent;
  const Job sums = column_sums_job(delta, rows, stage.outputs,
                                   has_bias ? sink.epilogue(weights, stage.bias) : Epilogue{});
  const SparseRow* const entries = input.sparse_input.rows;
  if (entries && input.scatters) {
    const double cycles = input.density * double(rows) * (30 + double(stage.outputs) / 4);
    crew.each_span(stage.inputs, cycles, 1, [&](Index first, Index count) {
      scatter(entries, rows, delta, stage.outputs, epilogue, first, first + count);
      if (has_bias && first == 0) multiply(sums, crew.workspace);
    });
    return;
  }
  const bool flip = weights[stage.kernel].is_transposed();
  const Job job{(flip ? delta : x).transposed(),
                flip ? x : delta,
                flip ? stage.outputs : stage.inputs,
                flip ? stage.inputs : stage.outputs,
                rows,
                Method::tiles,
                epilogue,
                input.sparse_transposed.rows,
                input.density,
                true};
  const Transposition transposition{entries, input.sparse_transposed};
  crew.multiply(job, has_bias ? &sums : nullptr, entries ? &transposition : nullptr);
}

}  // namespace

Weights* view_weights(Arena& arena, const Plan& plan) {
  Weights* weights = arena.take<Weights>(plan.parameter_count);
  for (int p = 0; p < plan.parameter_count; ++p) weights[p] = {view(plan.parameters[p]), {}};
  return weights;
}

Epilogue Sink::epilogue(const Weights* weights, int parameter) const {
  const Weights& w = weights[parameter];
  if (kind != Finish::update) return {.kind = kind, .out = gradients[parameter]};
  return {.kind = kind,
          .out = w.is_transposed() ? w.value.transposed() : w.value,
          .rule = rule,
          .coefficients = coefficients,
          .slots = {w.slots[0], w.slots[1]}};
}

void Stages::forward(const Crew& crew, const Buffers& buffers, Index rows) const {
  for (int i = first; i < last; ++i) {
    const Stage& stage = plan.stages[i];
    const Matrix &x = buffers.values[i], &y = buffers.values[i + 1];
    if (stage.kind != StageKind::dense) {
      crew.each_span(rows, forward_cycles(stage), 1, [&](Index start, Index count) {
        forward_rows(stage, x.from(start), y.from(start), count, crew.workspace.scratch);
      });
      continue;
    }
    // The method does not depend on `rows`, so a row's output is the same in any batch.
    const Method method = is_narrow(stage.outputs, stage.inputs) ? Method::dots : Method::tiles;
    const Real* bias = stage.bias == kAbsent ? nullptr : weights[stage.bias].value.data;
    crew.multiply({x,
                   weights[stage.kernel].value,
                   rows,
                   stage.outputs,
                   stage.inputs,
                   method,
                   {.out = y, .activation = stage.activation, .bias = bias},
                   i == 0 ? buffers.sparse_input.rows : nullptr,
                   buffers.density,
                   true});
  }
}

void Stages::backward(const Crew& crew, const Buffers& buffers, Index rows,
                      const Sink& sink) const {
  for (int i = last - 1; i >= first; --i) {
    const Stage& stage = plan.stages[i];
    const Matrix &x = buffers.values[i], &delta = buffers.deltas[i + 1], &below = buffers.deltas[i];
    const Activation before = i ? plan.stages[i - 1].activation : Activation::linear;
    if (stage.kind != StageKind::dense) {
      if (!below) continue;
      crew.each_span(rows, forward_cycles(stage), 1, [&](Index start, Index count) {
        const Matrix out = below.from(start);
        backward_rows(stage, buffers.values[i + 1].from(start), delta.from(start), out, count);
        apply_slope(before, x.from(start), out, out, count, stage.inputs);
      });
      continue;
    }

    if (below) {  // this reads the kernel, so it comes before the update
      const bool dots = (rows <= kFewRows && stage.outputs > 2 * kLanes) ||
                        is_narrow(stage.inputs, stage.outputs);
      crew.multiply({delta,
                     weights[stage.kernel].value.transposed(),
                     rows,
                     stage.inputs,
                     stage.outputs,
                     dots ? Method::dots : Method::tiles,
                     {.kind = Finish::slope, .out = below, .activation = before, .other = x},
                     nullptr,
                     1,
                     true});
    }
    weight_gradients(crew, weights, stage, i == 0 ? buffers : Buffers{}, x, delta, rows, sink);
  }
}

void apply_slope(Activation activation, const Matrix& y, const Matrix& gradient, const Matrix& out,
                 Index rows, Index cols) {
  if (activation == Activation::linear && out.data == gradient.data) return;
  Epilogue epilogue{.kind = Finish::slope, .out = out, .activation = activation, .other = y};
  epilogue.out.padded &= y.padded && gradient.padded;
  finish(epilogue, 0, 0, gradient.data, gradient.row, rows, cols);
}

double forward_cycles(const Stage& stage) {
  const double depth = stage.kind == StageKind::dense ? double(stage.inputs) : 0;
  return double(stage.outputs) * (depth / 2 + 8) / kLanes + 4;
}

Index widest(const Plan& plan) {
  Index width = plan.stages[0].inputs;
  for (int i = 0; i < plan.stage_count; ++i) width = greatest(width, plan.stages[i].outputs);
  return width;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
