#include "cpu/schedule/slices.h"

namespace fastnn::cpu::FASTNN_BUILD {

Slices::Slices(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
               const Layout& layout, const Buffers& shared)
    : plan_(plan),
      examples_(examples),
      count_(layout.slices),
      stages_(layout.sliced),
      slices_(arena.take<Slice>(count_)) {
  if (!count_) return;
  const Stage& dense = plan.stages[stages_ - 1];
  spacing_ = layout.batch * padded_stride(dense.outputs) + kThreadGap;
  sums_ = {arena.take<Real>(count_ * spacing_), padded_stride(dense.outputs), 1, 0, true};
  for (Index s = 0; s < count_; ++s) {
    const Index first = first_column(s), width = first_column(s + 1) - first;
    Stage* const stages = arena.take<Stage>(stages_);
    for (int i = 0; i < stages_; ++i) {
      Stage& stage = stages[i] = plan.stages[i];
      stage.inputs = stage.outputs = width;
      stage.table.data = view(stage.table).from(0, first).data;
    }
    Stage& last = stages[stages_ - 1];
    last.outputs = dense.outputs;
    last.activation = Activation::linear;
    if (s) last.bias = kAbsent;

    Slice& slice = slices_[s];
    slice.plan = plan;
    slice.plan.stages = stages;
    slice.plan.stage_count = stages_;
    slice.weights[last.kernel] = weights[last.kernel].part(first, width);
    if (last.bias != kAbsent) slice.weights[last.bias] = weights[last.bias];
    slice.examples = with_columns(examples, first, width);
    slice.buffers = make_buffers(arena, slice.plan, 0, stages_ - 1, layout.batch, false);
    slice.buffers.origin.column = first;
    (slice.buffers.values[stages_] = sums_).data += s * spacing_;
    slice.buffers.deltas[stages_] = shared.deltas[stages_];
    if (shared.deltas[stages_] && layout.head_sums_slices())
      slice.buffers.deltas[stages_] = slice.buffers.values[stages_];
    arena.take<Real>(kThreadGap);
  }
}

void Slices::forward(const Crew& crew, const RowNumbers& numbers, std::uint64_t noise) const {
  crew.team.each(count_, [&](Index s) {
    const Slice& slice = slices_[s];
    if (!gather_features(slice.plan, slice.examples, numbers, slice.buffers.values[0])) {
      return crew.team.stop(Status::bad_features);
    }
    Buffers buffers = slice.buffers;
    buffers.origin.noise = noise;
    Stages{slice.plan, slice.weights, 0, stages_}.forward(crew.alone(true), buffers, numbers.count);
  });
}

void Slices::output(const Matrix& out, Index start, Index rows) const {
  const Stage& dense = plan_.stages[stages_ - 1];
  const Matrix first = sums_.from(start);
  for (Index s = 0; s < count_; ++s) {
    const Real* const sums = first.data + s * spacing_;
    prefetch(sums, sums + least(rows * first.row, 256 * kLineLength));
  }
  finish_sum({.out = out, .activation = dense.activation}, first, spacing_, count_, 0, rows,
             dense.outputs, false);
}

void Slices::hand_back(Index start, Index rows) const {
  for (Index s = 1; s < count_ && delta(); ++s) {
    copy(slices_[s].buffers.deltas[stages_].from(start), delta().from(start), rows,
         round_up(plan_.stages[stages_ - 1].outputs, kLanes));
  }
}

void Slices::backward(const Crew& crew, Index rows, const Sink& sink) const {
  if (!delta()) return;
  crew.team.each(count_, [&](Index s) {
    const Slice& slice = slices_[s];
    const Matrix& delta = slice.buffers.deltas[stages_];
    prefetch(delta.data, delta.data + least(rows * delta.row, 1024 * kLineLength));
    Stages{slice.plan, slice.weights, 0, stages_}.backward(crew.alone(), slice.buffers, rows, sink);
  });
}

Examples Slices::share(const Team& team) const {
  const Index first = first_column(ceil_div(count_ * team.thread, team.size));
  return with_columns(examples_, first,
                      first_column(ceil_div(count_ * (team.thread + 1), team.size)) - first);
}

Index Slices::first_column(Index slice) const {
  return Span(examples_.features.cols, slice, count_, kStrip).first;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
