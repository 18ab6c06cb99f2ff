#include "cpu/schedule/layout.h"

#include "cpu/kernels/lookahead.h"
#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Head weights this small always stay in cache. Up to the larger size they share L2 with their
// gradients and a block, and belong to the head as far as the batch outweighs them. A batch that
// far outweighs them would cost more to pass between cores than they cost to fetch from L3.
constexpr Index kSmallHeadBytes = 64 << 10, kLargeHeadBytes = 320 << 10;
constexpr double kHeadBytesAtPar = 220 << 10;  // where a stage has as many values as weights

// With fewer rows, a piece spends too long on reading the weights and exchanging their gradient.
constexpr Index kRowsForAPiece = 24;
constexpr Index kBlockBytes = 256 << 10;

// Threads meet a few times in each step, so each needs a microsecond or so of work.
constexpr double kCyclesPerShare = 5000;

// A side of more than this gives each half at least two cache lines of each row.
constexpr Index kWidestUnhalved = 64;

Index weight_count(const Plan& plan, const Stage& stage) {
  return stage.kernel == kAbsent
             ? 0
             : plan.parameters[stage.kernel].rows * plan.parameters[stage.kernel].cols;
}

Index weight_bytes(const Plan& plan, int first = 0) {
  Index bytes = 0;
  for (int i = first; i < plan.stage_count; ++i)
    bytes += weight_count(plan, plan.stages[i]) * Index(sizeof(Real));
  return bytes;
}

int body_size(const Plan& plan, Index batch, bool training) {
  Index bytes = 0;
  for (int i = plan.stage_count; i > 0; --i) {
    const Stage& stage = plan.stages[i - 1];
    const Index weights = weight_count(plan, stage);
    bytes += weights * Index(sizeof(Real));
    if (!weights || bytes <= kSmallHeadBytes) continue;
    const double ratio = double(batch) * double(stage.inputs + stage.outputs) / double(weights);
    if (ratio < 2 && (!training || batch < 2 * kRowsForAPiece)) return i;
    const Index room =
        ratio >= 6 ? kCoreCacheBytes : least(kLargeHeadBytes, Index(ratio * kHeadBytesAtPar));
    if (bytes > room) return i;
  }
  return 0;
}

// A block's values and deltas should fit the cache, but products need some rows to be fast. In
// training, each block also transposes the weights and adds to their gradients.
Index block_rows(const Plan& plan, int body, bool training, Index fewest, Index most) {
  Index width = body ? 1 : padded_stride(plan.stages[0].inputs), weights = 0;
  for (int i = body; i < plan.stage_count; ++i) {
    width += (1 + training) * padded_stride(plan.stages[i].outputs);
    if (training && plan.stages[i].kind == StageKind::dense)
      weights += weight_count(plan, plan.stages[i]);
  }
  const Index numbers = greatest(kBlockBytes / Index(sizeof(Real)), 4 * weights);
  return least(most, greatest(fewest, numbers / width));
}

double head_cycles(const Plan& plan, int body, Index rows) {
  const double loss = 20 + double(plan.stages[plan.stage_count - 1].outputs) * 12 / kLanes;
  return pass_cycles(plan, body, plan.stage_count, rows) + loss * double(rows);
}

bool treats_columns_alone(const Stage& stage) {
  return stage.kind == StageKind::map || stage.kind == StageKind::curve ||
         stage.kind == StageKind::dropout || stage.kind == StageKind::normalize;
}

// Slices pay where the first dense stage is most of a step that is worth sharing, and its outputs
// are far fewer than both its weights and its inputs.
void consider_slices(Layout& layout, const Plan& plan, const Examples& examples) {
  int sliced = 1;
  while (sliced < plan.stage_count && treats_columns_alone(plan.stages[sliced - 1])) ++sliced;
  const Stage &stage = plan.stages[sliced - 1],
              &next = plan.stages[least(sliced, plan.stage_count - 1)];
  const Index batch = layout.batch, outputs = round_up(stage.outputs, kLineLength);
  if (stage.kind != StageKind::dense || stage.positions * next.positions > 1 ||
      examples.compression.row_starts || batch > kGatherRows ||
      stage.inputs * stage.outputs < 2 * batch * outputs) {
    return;
  }
  const double cycles = 2 * pass_cycles(plan, 0, sliced, batch);
  if (layout.body != sliced && cycles < 2.5 * head_cycles(plan, sliced, batch)) return;
  Index count = 1;
  while (stage.inputs >= 2 * count * greatest(256, outputs) &&
         cycles > 4 * double(count) * kCyclesPerShare)
    count *= 2;
  if (count == 1) return;
  layout.slices = count;
  layout.sliced = sliced;
  layout.body = int(greatest(layout.body, sliced));
}

// Chooses between expanding compressed rows and a first product over their entries.
void consider_entries(Layout& layout, const Plan& plan, const Examples& examples, bool training) {
  const Stage& stage = plan.stages[0];
  const Index* const starts = examples.compression.row_starts;
  if (!starts || stage.kind != StageKind::dense || stage.positions > 1 || plan.offset != 0) return;
  const Tensor& features = examples.features;
  layout.density =
      double(starts[features.rows] - starts[0]) / double(features.rows) / double(features.cols);

  // Cycles for each feature of a row. An entry needs a load for every FMA, often from L2.
  const double vectors = double(ceil_div(stage.outputs, kLanes));
  const double per_entry = 4.5 * double(ceil_div(stage.outputs, kSparseStrip));
  const double rows = double(layout.body ? layout.batch : layout.block);
  const double products = training ? 2 : 1, transposing = training ? 3 : 0;
  const double sparse = layout.density * (products * per_entry + transposing);
  const double dense = products * vectors * (rows + 2) / (2 * rows);
  layout.uses_entries = sparse < dense + 4.0 / kLanes;
}

}  // namespace

double pass_cycles(const Plan& plan, int first, int last, Index rows) {
  double cycles = first == 0 && last > 0 ? double(rows * plan.stages[0].inputs) * 4 / kLanes : 0;
  for (int i = first; i < last; ++i) {
    // Reading the weights costs as much as a few rows.
    cycles += forward_cycles(plan.stages[i]) * double(rows + 3);
  }
  return cycles;
}

Halving halving(const Plan& plan, const Layout& layout, int i) {
  const Stage& stage = plan.stages[i];
  // A product over entries, or one for an embedding's columns alone, is cut in its own way.
  const bool is_special = i ? plan.stages[i - 1].kind == StageKind::embedding : layout.uses_entries;
  if (!layout.has_halves || i < layout.sliced || i >= layout.body ||
      stage.kind != StageKind::dense || stage.positions > 1 || is_special ||
      greatest(stage.inputs, stage.outputs) <= kWidestUnhalved) {
    return Halving::none;
  }
  // The first stage needs no gradient at its input, so a cut by its outputs has no shares to add.
  if (i == 0 && stage.outputs > kWidestUnhalved) return Halving::outputs;
  if (2 * greatest(stage.inputs, stage.outputs) < 3 * layout.full_batch) return Halving::none;
  return stage.inputs > stage.outputs ? Halving::inputs : Halving::outputs;
}

int threads_for_steps(const Plan& plan, double cycles) {
  // Weights that fit one core's cache stay there from call to call, unless another core uses them.
  const Index bytes = weight_bytes(plan);
  return threads_for(bytes <= kCoreCacheBytes ? cycles - 1.5 * double(bytes) : cycles);
}

Layout layout_training(const Plan& plan, const Examples& examples, const Objective& objective,
                       const Training& training) {
  const Index batch = least(training.full_batch_size, Index(1) << 32);  // so that nothing overflows
  // The caller's own loss needs the whole batch, so no block can go on to its backward pass.
  Layout layout{objective.loss == Loss::own ? plan.stage_count : body_size(plan, batch, true),
                batch, 1};
  layout.full_batch = batch;
  layout.stores_gradients = training.clip_norm > 0;
  consider_slices(layout, plan, examples);
  // Every piece adds a gradient to be summed, so more pieces must each bring more rows.
  const double head = 2.5 * head_cycles(plan, layout.body, batch);
  // A head of thin layers has few weights to exchange for its work.
  const bool is_thin = head > 64 * double(weight_bytes(plan, layout.body)) / kVectorBytes;
  const Index for_two = head < 7 * kCyclesPerShare ? 48 : is_thin ? 16 : kRowsForAPiece;
  for (Index& n = layout.pieces; n < 64; n *= 2) {
    const Index fewest_rows = n == 1 ? for_two : n < 8 ? 96 : 256;
    if (batch < 2 * n * fewest_rows || head < 4 * double(n) * kCyclesPerShare) break;
  }
  if (plan.stage_count == layout.sliced)
    layout.pieces = greatest(layout.pieces, layout.slices);  // no sums
  layout.block =
      least(ceil_div(batch, layout.pieces), block_rows(plan, layout.body, true, 48, 256));

  consider_entries(layout, plan, examples, true);
  layout.scatters = layout.uses_entries && layout.density * double(batch) < 0.5;

  double body = 3 * pass_cycles(plan, 0, layout.body, batch + 4);
  for (int i = 0; i < layout.body; ++i) {  // most rules update all of an embedding
    const Stage& stage = plan.stages[i];
    if (stage.kind == StageKind::embedding && stage.learns())
      body += 10.0 * double(weight_count(plan, stage)) / kLanes;
  }
  const double shares = layout.slices ? double(layout.slices)
                        : layout.body ? body / (2 * kCyclesPerShare * layout.body)
                                      : 0;
  layout.has_halves = shares >= 2;
  layout.is_brief = body + head < 1e5 && objective.loss != Loss::own;
  const double total = (body + head) * double(ceil_div(examples.count, batch));
  const int available = layout.slices ? threads_for(total) : threads_for_steps(plan, total);
  layout.threads = int(least(available, greatest(layout.pieces, Index(shares))));
  // Where each thread reads all of the input anyway, fetching it is cheaper than passing it on.
  const Stage& first = plan.stages[0];
  layout.gathers_alone = layout.body && !layout.slices && !layout.uses_entries &&
                         first.kind == StageKind::dense && first.positions == 1 &&
                         first.outputs >= layout.threads * kStrip && batch <= kGatherRows &&
                         batch * first.inputs * Index(sizeof(Real)) <= kCoreCacheBytes;
  layout.batch = training.batch_size;
  return layout;
}

Layout layout_inference(const Plan& plan, const Examples& examples) {
  const Index count = examples.count;
  const Index bytes = weight_bytes(plan);
  // Without gradients to sum, cutting by rows is best whenever each thread gets enough of them.
  const bool by_rows = count >= (bytes > kCoreCacheBytes ? 32 * kGatherRows : 256);
  Layout layout{by_rows ? 0 : body_size(plan, count, false)};
  layout.batch = layout.body ? least(count, 8 * kGatherRows) : count;
  const double head = head_cycles(plan, layout.body, layout.batch);
  const bool is_heavy = !layout.body && bytes > kCoreCacheBytes;
  const Index block =
      block_rows(plan, layout.body, false, is_heavy ? kGatherRows : 48, kGatherRows);
  const Index by_time = least(Index(head / (4 * kCyclesPerShare)), 256);
  layout.pieces = greatest(1, least(by_time, layout.batch / (is_heavy ? block : 24)));
  layout.pieces -= layout.pieces > 1 ? layout.pieces % 2 : 0;
  layout.block = least(ceil_div(layout.batch, layout.pieces), block);
  consider_entries(layout, plan, examples, false);
  layout.threads = threads_for(pass_cycles(plan, 0, layout.body, count) + head);
  if (!layout.body) layout.threads = int(least(layout.threads, layout.pieces));
  return layout;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
