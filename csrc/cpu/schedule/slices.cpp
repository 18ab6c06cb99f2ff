#include "cpu/schedule/slices.h"

namespace fastnn::cpu::FASTNN_BUILD {

Slices::Slices(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
               const Layout& layout, const Matrix& delta)
    : stage_(plan.stages[0]),
      examples_(examples),
      count_(layout.slices),
      slices_(arena.take<Slice>(count_)) {
  if (!count_) return;
  const Index stride = padded_stride(stage_.outputs), spacing = layout.batch * stride + kThreadGap;
  Real* const sums = arena.take<Real>(count_ * spacing);
  for (Index s = 0; s < count_; ++s) {
    const Span inputs(stage_.inputs, s, count_, kStrip);
    const bool has_bias = s == 0 && stage_.bias != kAbsent;
    Slice& slice = slices_[s];
    slice.stage = {StageKind::dense,      Activation::linear, inputs.count, stage_.outputs, 0,
                   has_bias ? 1 : kAbsent};
    slice.plan = plan;
    slice.plan.stages = &slice.stage;
    slice.weights[0] = weights[stage_.kernel].from(inputs.first);
    if (has_bias) slice.weights[1] = weights[stage_.bias];
    slice.examples = columns(s, s + 1);
    slice.values[0] = make_matrix(arena, layout.batch, inputs.count);
    slice.values[1] = {sums + s * spacing, stride, 1, 0, true};
    slice.deltas[0] = {};
    slice.deltas[1] = delta;
    arena.take<Real>(kThreadGap);
  }
}

void Slices::forward(const Crew& crew, const RowNumbers& numbers) const {
  crew.team.each(count_, [&](Index s) {
    Slice& slice = slices_[s];
    if (!gather_features(slice.plan, slice.examples, numbers, slice.values[0])) {
      return crew.team.stop(Status::bad_features);
    }
    Stages{slice.plan, slice.weights, 0, 1}.forward(crew.alone(true), {slice.values},
                                                    numbers.count);
  });
}

void Slices::output(const Matrix& out, Index start, Index rows) const {
  const Matrix first = slices_[0].values[1].from(start);
  const Index spacing = slices_[1].values[1].data - slices_[0].values[1].data;
  for (Index s = 0; s < count_; ++s) {
    prefetch(first.data + s * spacing,
             first.data + s * spacing + least(rows * first.row, 256 * kLineLength));
  }
  finish_sum({.out = out, .activation = stage_.activation}, first, spacing, count_, 0, rows,
             stage_.outputs);
}

void Slices::backward(const Crew& crew, Index rows, const Sink& sink) const {
  crew.team.each(count_, [&](Index s) {
    Slice& slice = slices_[s];
    const Matrix& delta = slice.deltas[1];
    prefetch(delta.data, delta.data + least(rows * delta.row, 512 * kLineLength));
    Stages{slice.plan, slice.weights, 0, 1}.backward(crew.alone(), {slice.values, slice.deltas},
                                                     rows, sink);
  });
}

Examples Slices::share(const Team& team) const {
  return columns(ceil_div(count_ * team.thread, team.size),
                 ceil_div(count_ * (team.thread + 1), team.size));
}

Examples Slices::columns(Index first_slice, Index end_slice) const {
  const Index first = Span(stage_.inputs, first_slice, count_, kStrip).first;
  return with_columns(examples_, first,
                      Span(stage_.inputs, end_slice, count_, kStrip).first - first);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
