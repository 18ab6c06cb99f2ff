#include "cpu/schedule/pass.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

SparseMatrix make_sparse(Arena& arena, Index rows, Index entries) {
  return {arena.take<SparseRow>(rows), arena.take<Entry>(entries)};
}

// Buffers from the input to the value `last`.
Buffers make_input_buffers(Arena& arena, const Plan& plan, const Examples& examples,
                           const Layout& layout, int last, Index rows, bool with_deltas) {
  Buffers buffers =
      make_buffers(arena, plan, layout.uses_entries ? 1 : layout.sliced, last, rows, with_deltas);
  if (layout.uses_entries)
    buffers.sparse_input = make_sparse(arena, rows, entry_room(examples, rows));
  buffers.density = layout.density;
  buffers.scatters = layout.scatters;
  return buffers;
}

// Gathers some rows into `out`, from its row `start` and its entry `entry`.
bool gather_rows(Team& team, const Plan& plan, const Examples& examples, const RowNumbers& numbers,
                 const Buffers& out, Index start = 0, Index entry = 0) {
  const auto [rows, entries] = out.sparse_input;
  const bool finite = rows
                          ? gather_entries(plan, examples, numbers, {rows + start, entries + entry})
                          : gather_features(plan, examples, numbers, out.values[0].from(start));
  if (!finite) team.stop(Status::bad_features);
  return finite;
}

}  // namespace

void gather_batch(const Crew& crew, const Plan& plan, const Examples& examples, Index first,
                  Index rows, const Buffers& out, RowNumbers& numbers) {
  const Index length = out.sparse_input.rows ? entry_room(examples, 1) : examples.features.cols;
  crew.each_span(rows, 30 + double(length) * 8 / kLanes, 1, [&](Index start, Index count) {
    Index entry = 0;
    for (Index i = start; i < start + count; i += kGatherRows) {
      const Index counted = i == start ? 0 : i - kGatherRows;
      if (out.sparse_input.rows) entry += entry_room(examples, first + counted, i - counted);
      numbers.find(examples, first + i, least(kGatherRows, start + count - i));
      if (!gather_rows(crew.team, plan, examples, numbers, out, i, entry)) return;
    }
  });
}

Pass::Pass(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
           const Layout& layout, bool with_deltas, const Matrix& results)
    : layout(layout),
      body{plan, weights, layout.sliced, layout.body},
      head{plan, weights, layout.body, plan.stage_count},
      examples_(examples),
      results_(results),
      scratch_(arena, layout.threads, widest(plan)),
      shared_(layout.body ? make_input_buffers(arena, plan, examples, layout, layout.body,
                                               layout.batch, with_deltas)
                          : Buffers{}),
      slices_(arena, plan, weights, examples, layout, shared_),
      lanes_(arena.take<Lane>(layout.threads)),
      tallies_(arena.take<Tally>(layout.pieces)) {
  for (int t = 0; t < layout.threads; ++t) {
    if (layout.threads > 1) arena.take<Real>(kThreadGap);
    Lane& lane = lanes_[t];
    lane.body = shared_;
    if (layout.gathers_alone && t) {
      lane.body.values = make_buffers(arena, plan, 0, 0, layout.batch, false).values;
      for (int i = 1; i <= layout.body; ++i) lane.body.values[i] = shared_.values[i];
    }
    lane.next = 0;
    for (RowNumbers& numbers : lane.numbers) numbers.forget();
    for (RowNumbers& numbers : lane.batches) numbers.forget();
    lane.head = layout.body ? make_buffers(arena, plan, layout.body + !layout.head_sums_slices(),
                                           plan.stage_count, layout.block, with_deltas)
                            : make_input_buffers(arena, plan, examples, layout, plan.stage_count,
                                                 layout.block, with_deltas);
    if (layout.uses_entries && with_deltas) {
      (layout.body ? lane.body : lane.head).sparse_transposed =
          make_sparse(arena, plan.stages[0].inputs,
                      entry_room(examples, layout.body ? layout.batch : layout.block));
    }
  }
  for (Index piece = 0; piece < layout.pieces; ++piece) tallies_[piece] = {};
}

void Pass::prepare_next(const Crew& crew, Index first, Index rows, Index done) const {
  const Span share =
      layout.gathers_alone ? Span(rows, 0, 1) : Span(rows, crew.team.thread, crew.team.size);
  const Index next = first + (done < share.first + share.count ? done : rows + share.first);
  const Index count =
      least(layout.body ? least(share.count, kGatherRows) : layout.block, examples_.count - next);
  if (count <= 0) return;
  Lane& lane = lanes_[crew.team.thread];
  lane.numbers[lane.next].find(examples_, next, count);
  crew.workspace.lookahead = look_ahead(examples_, lane.numbers[lane.next], lane.lines);
}

void Pass::forward_body(const Crew& crew, Index first, Index rows) const {
  Lane& lane = lanes_[crew.team.thread];
  if (!layout.slices) {
    gather_batch(layout.gathers_alone ? crew.alone() : crew, body.plan, examples_, first, rows,
                 lane.body, lane.batches[0]);
    prepare_next(crew, first, rows, layout.batch);
    return body.forward(crew, lane.body, rows);
  }
  const Index step = first / layout.batch, next = first + rows;
  RowNumbers &now = lane.batches[step % 2], &later = lane.batches[1 - step % 2];
  now.find(examples_, first, rows);
  later.find(examples_, next, least(rows, examples_.count - next));
  crew.workspace.lookahead = look_ahead(slices_.share(crew.team), later, lane.lines);
  slices_.forward(crew, now, lane.body.origin.noise);
  if (layout.head_sums_slices()) return;
  const Matrix& output = shared_.values[layout.sliced];
  crew.each_span(
      rows, 8.0 * double(layout.slices * output.row) / kLanes, 1,
      [&](Index start, Index count) { slices_.output(output.from(start), start, count); });
  body.forward(crew, lane.body, rows);
}

void Pass::backward_body(const Crew& crew, Index rows, const Sink& sink) const {
  body.backward(crew, lanes_[crew.team.thread].body, rows, sink);
  if (layout.slices) slices_.backward(crew, rows, sink);
}

bool Pass::forward_block(const Block& block, Index first, Index rows) const {
  const Buffers& buffers = block.buffers;
  const Index start = buffers.origin.row;
  if (results_) buffers.values[head.last] = results_.from(block.numbers.first);

  if (layout.body) {
    // Other threads wrote much of the one, and read much of the other.
    Matrix &x = buffers.values[layout.body], &delta = buffers.deltas[layout.body];
    delta = last_delta().from(start);
    const Index size =
        least(block.numbers.count * shared_.values[layout.body].row, 256 * kLineLength);
    if (layout.head_sums_slices()) {
      slices_.output(x, start, block.numbers.count);
    } else {
      x = shared_.values[layout.body].from(start);
      prefetch(x.data, x.data + size);
      if (delta) prefetch<true>(delta.data, delta.data + size);
    }

  } else {
    if (!gather_rows(block.crew.team, head.plan, examples_, block.numbers, buffers)) return false;
    prepare_next(block.crew, first, rows, start + block.numbers.count);
  }
  block.head.forward(block.crew, buffers, block.numbers.count);
  return !block.crew.team.has_stopped();
}

bool Pass::score_block(const Block& block, const Objective& objective, Index batch) const {
  const Stage& last = head.plan.stages[head.last - 1];
  const Matrix &output = block.buffers.values[head.last], &delta = block.buffers.deltas[head.last];
  const Index rows = block.numbers.count;
  const Targets targets =
      gather_targets(examples_, block.numbers, lanes_[block.crew.team.thread].targets);
  const Scores scores = score(objective, output, targets, delta, 1 / double(batch), rows,
                              last.outputs, block.crew.workspace.scratch);
  if (delta && objective.loss != Loss::own)
    apply_slope(last.activation, output, delta, delta, rows, last.outputs);
  tally(block) += scores;
  return __builtin_isfinite(scores.loss);
}

Scores Pass::scores() const {
  Scores total{};
  for (Index piece = 0; piece < layout.pieces; ++piece) total += tallies_[piece].scores;
  return total;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
