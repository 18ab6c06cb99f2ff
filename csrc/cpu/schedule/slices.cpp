#include "cpu/schedule/slices.h"

namespace fastnn::cpu::FASTNN_BUILD {

namespace {

// Larger offsets stay in the features, as their terms would cancel and cost accuracy. With fewer
// rows, one more would cost more than zeros save.
constexpr Real kLargestOffset = 2;
constexpr Index kFewestRowsForOffsets = 16;

// Takes the small offsets out of the last thing that `plan` does before its dense `stage`, and
// returns them if there are any. `stages` are the plan's own.
Matrix take_offsets(Arena& arena, Plan& plan, Stage* stages, int stage) {
  const Index cols = stages[stage].inputs;
  const auto is_small = [](Real offset) {
    return offset != 0 && math::magnitude(offset) <= kLargestOffset;
  };
  if (stage ? stages[stage - 1].kind != StageKind::normalize : !is_small(Real(plan.offset)))
    return {};
  const Matrix offsets = make_matrix(arena, 1, cols);
  if (stage == 0) {
    for (Index c = 0; c < cols; ++c) offsets.data[c] = Real(plan.offset);
    plan.offset = 0;
    return offsets;
  }
  const Matrix table{arena.take<Real>(3 * cols), cols};
  copy(table, view(stages[stage - 1].table), 3, cols);
  stages[stage - 1].table.data = table.data;
  bool any = false;
  for (Index c = 0; c < cols; ++c) {
    Real& center = *table.at(0, c);
    // A constant column has a scale of 1. Its gradient must stay zero, and not become rounding
    // noise.
    const Real scale = *table.at(1, c), offset = scale == 1 ? 0 : -center * scale;
    offsets.data[c] = is_small(offset) ? offset : 0;
    center = is_small(offset) ? 0 : center;
    any |= is_small(offset);
  }
  return any ? offsets : Matrix{};
}

// A plan of the first `count` stages, which may be changed through `stages`.
Plan first_stages(Arena& arena, Plan plan, int count, Stage*& stages) {
  stages = arena.take<Stage>(count);
  for (int i = 0; i < count; ++i) stages[i] = plan.stages[i];
  plan.stages = stages;
  plan.stage_count = count;
  return plan;
}

}  // namespace

Slices::Slices(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
               const Layout& layout, const Buffers& shared)
    : plan_(plan),
      weights_(weights),
      examples_(examples),
      count_(layout.slices),
      stages_(layout.sliced),
      slices_(arena.take<Slice>(count_)) {
  if (!count_) return;
  const Stage& dense = plan.stages[stages_ - 1];
  Stage* stages;
  Plan whole = first_stages(arena, plan, stages_, stages);
  if (layout.head_sums_slices() && layout.full_batch >= kFewestRowsForOffsets)
    offsets_ = take_offsets(arena, whole, stages, stages_ - 1);
  const Index rows = layout.batch + 1;
  spacing_ = rows * padded_stride(dense.outputs) + kThreadGap;
  sums_ = {arena.take<Real>(count_ * spacing_), padded_stride(dense.outputs), 1, 0, true};
  for (Index s = 0; s < count_; ++s) {
    const Weights& portion = weights[weights[dense.kernel].entry_of(s)];
    const Index first = portion.top, width = portion.rows;
    Slice& slice = slices_[s];
    slice.plan = first_stages(arena, whole, stages_, stages);
    for (int i = 0; i < stages_; ++i) {
      stages[i].inputs = stages[i].outputs = width;
      stages[i].table.data = view(stages[i].table).from(0, first).data;
    }
    Stage& last = stages[stages_ - 1];
    last.outputs = dense.outputs;
    last.activation = Activation::linear;
    last.bias = bias_of(s);
    slice.weights[last.kernel] = portion;
    slice.weights[last.kernel].portions = 1;  // to its own small network, it is the whole kernel
    if (last.bias != kAbsent) slice.weights[last.bias] = weights[last.bias];
    if (offsets_) {
      last.bias = last.kernel + 1;
      slice.weights[last.bias].value = make_matrix(arena, 1, dense.outputs);
      slice.without_bias = first_stages(arena, slice.plan, stages_, stages);
      stages[stages_ - 1].bias = kAbsent;
    }

    slice.examples = with_columns(examples, first, width);
    slice.buffers = make_buffers(arena, slice.plan, 0, stages_ - 1, rows, false);
    slice.buffers.origin.column = first;
    (slice.buffers.values[stages_] = sums_).data += s * spacing_;
    const Matrix& delta = shared.deltas[stages_];
    slice.buffers.deltas[stages_] =
        delta && layout.head_sums_slices() ? slice.buffers.values[stages_] : delta;
    arena.take<Real>(kThreadGap);
  }
}

void Slices::forward(const Crew& crew, const RowNumbers& numbers, std::uint64_t noise) const {
  crew.team.each(count_, [&](Index s) {
    const Slice& slice = slices_[s];
    if (!gather_features(slice.plan, slice.examples, numbers, slice.buffers.values[0])) {
      return crew.team.stop(Status::bad_features);
    }
    if (offsets_) add_offsets(crew.alone(), s);
    Buffers buffers = slice.buffers;
    buffers.origin.noise = noise;
    Stages{slice.plan, slice.weights, 0, stages_}.forward(crew.alone(true), buffers, numbers.count);
  });
}

void Slices::add_offsets(const Crew& crew, Index s) const {
  const Slice& slice = slices_[s];
  const Stage& dense = slice.plan.stages[stages_ - 1];
  const int bias = bias_of(s);
  crew.multiply({.a = offsets_.from(0, first_column(s)),
                 .b = slice.weights[dense.kernel].value,
                 .rows = 1,
                 .cols = dense.outputs,
                 .depth = dense.inputs,
                 .method = is_narrow(dense.outputs, dense.inputs) ? Method::dots : Method::tiles,
                 .epilogue = {.out = slice.weights[dense.bias].value,
                              .bias = bias == kAbsent ? nullptr : weights_[bias].value.data}});
}

void Slices::backward_with_offsets(const Crew& crew, Index s, Index rows, const Sink& sink) const {
  const Slice& slice = slices_[s];
  const Stage& dense = slice.plan.stages[stages_ - 1];
  const Matrix &x = slice.buffers.values[stages_ - 1], &delta = slice.buffers.deltas[stages_];
  copy(x.from(rows), offsets_.from(0, first_column(s)), 1, dense.inputs);
  crew.multiply(column_sums_job(delta, rows, dense.outputs,
                                [&] { return Epilogue{.out = delta.from(rows)}; }));
  Stages{slice.without_bias, slice.weights, 0, stages_}.backward(crew, slice.buffers, rows + 1,
                                                                 sink);
  if (bias_of(s) == kAbsent) return;
  finish(sink.epilogue(weights_, bias_of(s)), 0, 0, delta.at(rows, 0), 0, 1, dense.outputs);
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
    if (offsets_) return backward_with_offsets(crew.alone(), s, rows, sink);
    Stages{slice.plan, slice.weights, 0, stages_}.backward(crew.alone(), slice.buffers, rows, sink);
  });
}

Examples Slices::share(const Team& team) const {
  const Index first = first_column(ceil_div(count_ * team.thread, team.size));
  return with_columns(examples_, first,
                      first_column(ceil_div(count_ * (team.thread + 1), team.size)) - first);
}

Index Slices::first_column(Index slice) const {
  return slice < count_ ? slices_[slice].weights[0].top : examples_.features.cols;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
