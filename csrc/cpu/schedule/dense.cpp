#include "cpu/schedule/dense.h"

#include "cpu/kernels/narrow.h"
#include "cpu/kernels/tiles.h"
#include "cpu/schedule/halves.h"
#include "cpu/schedule/stage_rows.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

constexpr Buffers kNoInput{};

// All of these are inlined, as copying from a Rows or a Job that was just written stalls.
FASTNN_INLINE bool has_halves(const Rows& r) { return r.weights[r.stage.kernel].portions == 2; }
FASTNN_INLINE int second_half(const Rows& r) { return r.weights[r.stage.kernel].second; }
FASTNN_INLINE Halves halves(const Rows& r) {
  return {r.weights[r.stage.kernel], r.weights[second_half(r)]};
}

// `user` is the stage before, if its parameters are all that this gradient is for.
FASTNN_INLINE void input_gradient(const Crew& crew, const Rows& r, Activation before,
                                  const Stage* user) {
  const bool dots =
      (r.count <= kFewRows && r.outputs > 2 * kLanes) || is_narrow(r.inputs, r.outputs);
  const Job job{
      .a = r.delta,
      .b = r.weights[r.stage.kernel].value.transposed(),
      .rows = r.count,
      .cols = r.inputs,
      .depth = r.outputs,
      .method = dots ? Method::dots : Method::tiles,
      .epilogue = {.kind = Finish::slope, .out = r.below, .activation = before, .other = r.x},
      .may_skip_zeros = true};
  if (has_halves(r)) return halves(r).input_gradient(crew, job);
  if (!user || user->kind != StageKind::embedding || r.stage.positions > 1)
    return crew.multiply(job);
  const auto [first, end] = Embedding(*user, r.plan.parameters[user->kernel]).vector_columns();
  const Index start = first / kStrip * kStrip;
  crew.multiply(job.part(0, start, r.count, end - start));
}

FASTNN_INLINE Job bias_gradient_job(const Rows& r, const Sink& sink) {
  return column_sums_job(r.delta, r.count, r.outputs, [&]() FASTNN_LAMBDA {
    return r.stage.bias != kAbsent ? sink.epilogue(r.weights, r.stage.bias) : Epilogue{};
  });
}

// Does all of a dense stage's backward pass and returns true, if narrow.h serves it.
FASTNN_INLINE bool try_narrow(const Crew& crew, const Rows& r, Activation before,
                              const Sink& sink) {
  const Weights& kernel = r.weights[r.stage.kernel];
  if (crew.is_shared() || !kernel.is_transposed() || kernel.frozen || r.count > kSumBlock ||
      r.outputs > kMostNarrowOutputs || !r.x.padded || !r.below.padded ||
      is_narrow(r.inputs, r.outputs)) {
    return false;
  }
  narrow_backward({r.count, r.inputs, r.outputs, r.x, r.delta, kernel.value.transposed(), r.below,
                   before, sink.epilogue(r.weights, r.stage.kernel)});
  if (r.stage.bias != kAbsent) crew.multiply(bias_gradient_job(r, sink));
  return true;
}

// `input` holds the sparse form of x, if there is one.
FASTNN_INLINE void parameter_gradients(const Crew& crew, const Rows& r, const Buffers& input,
                                       const Sink& sink) {
  const bool has_bias = r.stage.bias != kAbsent, flip = r.weights[r.stage.kernel].is_transposed();
  const Job sums = bias_gradient_job(r, sink);
  const Job job{.a = (flip ? r.delta : r.x).transposed(),
                .b = flip ? r.x : r.delta,
                .rows = flip ? r.outputs : r.inputs,
                .cols = flip ? r.inputs : r.outputs,
                .depth = r.count,
                .method = Method::tiles,
                .epilogue = sink.epilogue(r.weights, r.stage.kernel),
                .sparse_a = input.sparse_transposed.rows,
                .density = input.density,
                .may_skip_zeros = true};
  if (has_halves(r)) {
    return halves(r).gradient(crew, job, sink.epilogue(r.weights, second_half(r)),
                              has_bias ? &sums : nullptr);
  }
  const SparseRow* const entries = input.sparse_input.rows;
  if (entries && input.scatters && job.epilogue.is_plain_descent()) {
    const double cycles = input.density * double(r.count) * (30 + double(r.outputs) / 4);
    crew.each_span(r.inputs, cycles, 1, [&](Index first, Index count) {
      scatter(entries, r.count, r.delta, r.outputs, job.epilogue, first, first + count);
      if (has_bias && first == 0) multiply(sums, crew.workspace);
    });
    return;
  }
  const Transposition transposition{entries, input.sparse_transposed};
  crew.multiply(job, has_bias ? &sums : nullptr, entries ? &transposition : nullptr);
}

}  // namespace

void dense_forward(const Crew& crew, const Stages& stages, const Buffers& buffers, int i,
                   Index rows) {
  const Rows r(stages, buffers, i, 0, rows);
  const Stage& stage = r.stage;
  // The method does not depend on the rows, so a row's prediction is the same in any batch.
  const Job job{
      .a = r.x,
      .b = r.weights[stage.kernel].value,
      .rows = r.count,
      .cols = r.outputs,
      .depth = r.inputs,
      .method = is_narrow(r.outputs, r.inputs) ? Method::dots : Method::tiles,
      .epilogue = {.out = r.y, .activation = stage.activation, .bias = r.values_of(stage.bias)},
      .sparse_a = i == 0 ? buffers.sparse_input.rows : nullptr,
      .density = buffers.density,
      .may_skip_zeros = true};
  has_halves(r) ? halves(r).forward(crew, job) : crew.multiply(job);
}

void dense_backward(const Crew& crew, const Stages& stages, const Buffers& buffers, int i,
                    Index rows, const Sink& sink) {
  const Rows r(stages, buffers, i, 0, rows);
  // The input's gradient reads the kernel, so it comes before the update.
  if (r.below) {
    const Activation before = activation_before(r.plan, i);
    if (try_narrow(crew, r, before, sink)) return;
    // The delta before a head's first is absent too, although the body may go on to compute it.
    const bool ends_there = i > 0 && !buffers.deltas[i - 1] && !learns_before(r.plan, i - 1);
    input_gradient(crew, r, before, ends_there ? &r.stage - 1 : nullptr);
  }
  if (r.stage.learns()) parameter_gradients(crew, r, i == 0 ? buffers : kNoInput, sink);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
