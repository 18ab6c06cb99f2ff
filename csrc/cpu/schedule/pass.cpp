#include "cpu/schedule/pass.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Buffers of `rows` rows for the values from `first` to `last`, both included.
Buffers make_buffers(Arena& arena, const Plan& plan, int first, int last, Index rows,
                     bool with_deltas) {
  const int count = plan.stage_count + 1;
  const Buffers buffers{arena.take<Matrix>(count), arena.take<Matrix>(count)};
  bool after_weights = false;  // no gradient is needed before the first weights
  for (int i = 0; i < count; ++i) {
    const Index width = i ? plan.stages[i - 1].outputs : plan.stages[0].inputs;
    const bool wanted = first <= i && i <= last;
    after_weights |= i && plan.stages[i - 1].kind == StageKind::dense;
    buffers.values[i] = wanted ? make_matrix(arena, rows, width) : Matrix{};
    buffers.deltas[i] =
        wanted && with_deltas && after_weights ? make_matrix(arena, rows, width) : Matrix{};
  }
  return buffers;
}

}  // namespace

void gather_batch(const Crew& crew, const Plan& plan, const Examples& examples, Index first,
                  Index rows, const Matrix& out) {
  const double cycles = 30 + double(examples.features.cols) * 8 / kLanes;
  crew.each_span(rows, cycles, 1, [&](Index start, Index count) {
    for (Index i = start; i < start + count; i += kGatherRows) {
      const RowNumbers numbers(examples, first + i, least(kGatherRows, start + count - i));
      if (!gather_features(plan, examples.features, numbers, out.from(i))) {
        return crew.team.stop(Status::bad_features);
      }
    }
  });
}

Pass::Pass(Arena& arena, const Plan& plan, const Weights* weights, const Examples& examples,
           const Layout& layout, bool with_deltas)
    : layout(layout),
      body{plan, weights, 0, layout.body},
      head{plan, weights, layout.body, plan.stage_count},
      examples_(examples),
      scratch_(arena, layout.threads, widest(plan)),
      shared_(
          make_buffers(arena, plan, 0, layout.body ? layout.body : -1, layout.batch, with_deltas)),
      lanes_(arena.take<Lane>(layout.threads)),
      tallies_(arena.take<Tally>(layout.pieces)) {
  const Tensor& targets = examples.targets;
  const bool has_values = targets.data && targets.dtype != DType::int64;
  for (int t = 0; t < layout.threads; ++t) {
    lanes_[t] = {make_buffers(arena, plan, layout.body ? layout.body + 1 : 0, plan.stage_count,
                              layout.block, with_deltas),
                 has_values ? make_matrix(arena, layout.block, targets.cols) : Matrix{}};
  }
  for (Index piece = 0; piece < layout.pieces; ++piece) tallies_[piece] = {};
}

bool Pass::forward_block(const Block& block, Index start) const {
  const Buffers& buffers = block.buffers;
  if (layout.body) {
    buffers.values[layout.body] = shared_.values[layout.body].from(start);
    buffers.deltas[layout.body] = shared_.deltas[layout.body].from(start);
  } else if (!gather_features(head.plan, examples_.features, block.numbers, buffers.values[0])) {
    block.crew.team.stop(Status::bad_features);
    return false;
  }
  head.forward(block.crew, buffers, block.numbers.count);
  return true;
}

bool Pass::score_block(const Block& block, const Objective& objective, Index batch) const {
  const Stage& last = head.plan.stages[head.last - 1];
  const Matrix &output = block.buffers.values[head.last], &delta = block.buffers.deltas[head.last];
  const Index rows = block.numbers.count;
  Index labels[kGatherRows];
  const Targets targets = gather_targets(examples_.targets, block.numbers, labels,
                                         lanes_[block.crew.team.thread].targets);
  const Score result = score(objective, output, targets, delta, 1 / double(batch), rows,
                             last.outputs, block.crew.scratch);
  if (delta) apply_slope(last.activation, output, delta, delta, rows, last.outputs);
  Score& tally = tallies_[block.piece].score;
  tally = {tally.loss + result.loss, tally.correct + result.correct};
  return __builtin_isfinite(result.loss);
}

Outcome Pass::outcome(Status status) const {
  Outcome total{status, 0, 0};
  for (Index piece = 0; piece < layout.pieces; ++piece) {
    total.loss += tallies_[piece].score.loss;
    total.correct += tallies_[piece].score.correct;
  }
  return total;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
