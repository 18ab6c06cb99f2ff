#include "cuda/persistent/layout.h"

#include <algorithm>
#include <bit>

namespace fastnn::cuda::persistent {
namespace {

// Nothing larger fits, and below this no size overflows an int.
constexpr Index kMostSize = 1 << 14;

// Costs in cycles, fitted to timings on an H100. They steer choices, and affect no result but
// through the order of sums.
//
// A warp that has a scheduler to itself: a product, a square of its depth, a round of shuffles,
// and an instruction of the ending.
constexpr double kProductStart = 300, kProductTurn = 170, kProductRound = 55,
                 kEndingInstruction = 2.5;
// The issue slots of the first three, which warps on one scheduler take in turn.
constexpr double kIssueStart = 70, kIssueTurn = 90, kIssueRound = 22;
// The instructions that end one quad of a product.
constexpr double kCheapActivation = 30, kDearActivation = 90, kSlope = 25, kPost = 15, kUpdate = 20,
                 kSlot = 35;
// Receiving: an exchange, a block in it, a trip to the L2 cache, a load in that trip, a round of
// shuffles, and a load that leaves its cache line partly unused.
constexpr double kExchange = 600, kPerBlock = 2, kTrip = 700, kLoad = 40, kSumRound = 45,
                 kScattered = 0.5;
// The loss, a round of its shuffles, a quad of it, and four rows of a bias gradient.
constexpr double kLossStart = 500, kLossRound = 70, kLossQuad = 250, kBiasBand = 60;
// A quad that a block moves, and what each other block that does the same adds to that.
constexpr double kReceived = 0.7, kReceivedShared = 0, kPosted = 0.5, kPostedShared = 0.01,
                 kFetched = 0.1, kFetchedShared = 0.002;
// How much of the shorter one shows: of latency and issue, and of the two kinds of block.
constexpr double kStall = 0.3, kContention = 0.1;

int quads(Index floats) { return int(ceil_div(floats, 4)); }
int parts(int whole, int part) { return (whole + part - 1) / part; }
// The same, where the part is 2^bits.
int shifted(int whole, int bits) { return (whole + (1 << bits) - 1) >> bits; }

class Allocator {
 public:
  Index used = 0;

  int take(Index count) {
    used += count;
    return int(used - count);
  }
  Sheet sheet(int bands, int width) { return {take(Index(bands) * (4 * width + 1)), width}; }
};

// A stretch of a step, in cycles. It chooses how many lanes share each piece of work.
class Path {
 public:
  double cycles = 0;

  // `finish` counts the instructions for one quad of the result.
  Split split(int down, int across, int depth, double finish) {
    const int squares = down * across;
    const int bits = cheapest([&](int bits) {
      const int warps = shifted(squares, 5 - bits), turns = shifted(depth, bits);
      const double ending = finish * (4 >> std::min(bits, 2));
      const double alone =
          parts(warps, kWarps) * (kProductStart + kProductTurn * turns + kProductRound * bits +
                                  kEndingInstruction * ending);
      const double issuing =
          shifted(warps, 2) * (kIssueStart + kIssueTurn * turns + kIssueRound * bits + ending);
      return std::max(alone, issuing) + kStall * std::min(alone, issuing);
    });
    return {squares, Divisor(across), 1 - down % 2, bits, depth};
  }

  Sums sums(int count, int senders, int blocks) {
    const int bits = cheapest([&](int bits) {
      const int loads = shifted(senders, bits);
      return parts(count, kThreads >> bits) * (waiting(loads) + kSumRound * bits) +
             kScattered * count * senders * (bits > 3 ? bits - 3 : 0);
    });
    arrive(count * senders, blocks);
    return {count, senders, bits};
  }

  // Each of `blocks` blocks receives or posts `count` quads.
  void receive(int count, int blocks) {
    cycles += waiting(parts(count, kThreads));
    arrive(count, blocks);
  }
  void post(int count, int blocks) { cycles += count * (kPosted + kPostedShared * blocks); }

 private:
  static double waiting(int loads) { return kTrip * parts(loads, kInFlight) + kLoad * loads; }

  void arrive(int count, int blocks) {
    cycles += kExchange + count * (kReceived + kReceivedShared * blocks) + kPerBlock * blocks;
  }

  template <class Cost>
  int cheapest(Cost&& cost) {
    int best = 0;
    double lowest = cost(0);
    for (int bits = 1; bits <= 5; ++bits) {
      if (const double next = cost(bits); next < lowest) best = bits, lowest = next;
    }
    cycles += lowest;
    return best;
  }
};

double activation_cost(Activation activation) {
  return activation == Activation::tanh || activation == Activation::sigmoid ? kDearActivation
                                                                             : kCheapActivation;
}

// Returns the quads of shared memory.
Index lay_out_tiles(const Shapes& shapes, const Cut& cut, Layout& layout, Path& path) {
  const int bands = layout.rows.count * cut.rows / 4, depth = cut.tile_depth,
            width = cut.tile_width;
  TileBlocks& tiles = layout.tiles;
  Allocator memory;
  tiles.kernel = memory.sheet(depth, width);
  tiles.slot = int(memory.used);
  memory.take(memory.used * shapes.slots);
  tiles.delta = memory.sheet(bands, width);
  tiles.features = memory.sheet(bands, depth);
  tiles.second = int(memory.used) - tiles.features.start;
  memory.take(tiles.second);
  if (memory.used > kMostSize) return memory.used;
  tiles.feature_quads = Divisor(depth);
  tiles.delta_quads = Divisor(width);

  path.receive(4 * bands * width, tiles.count);
  tiles.gradient = path.split(depth, width, bands, kUpdate + kSlot * shapes.slots);
  tiles.forward = path.split(bands, width, depth, kPost);
  path.post(4 * bands * width, tiles.count);
  path.cycles += 4 * bands * depth * (kFetched + kFetchedShared * tiles.count);
  return memory.used;
}

// The same for a row block. `carry` is the way there and back through the network, and `update`
// leads from there to new parameters.
Index lay_out_rows(const Shapes& shapes, const Cut& cut, Layout& layout, Path& carry,
                   Path& update) {
  const bool tiled = cut.tile_depth;
  const int bands = cut.rows / 4;
  RowBlocks& rows = layout.rows;
  Allocator memory;
  for (int l = 0; l < layout.layer_count; ++l) {
    const Stage& stage = shapes.plan.stages[l];
    Layer& layer = layout.layers[l];
    layer.inputs = int(stage.inputs);
    layer.outputs = int(stage.outputs);
    layer.activation = stage.activation;
    layer.has_bias = stage.bias != kAbsent;
    layer.kernel = memory.sheet(l || !tiled ? quads(stage.inputs) : 0, quads(stage.outputs));
    layer.bias = memory.take(quads(stage.outputs));
    if (memory.used > kMostSize) return memory.used;
  }
  rows.parameters = int(memory.used);
  const int slice = parts(rows.parameters, rows.count);
  rows.owned = memory.take(slice * (1 + shapes.slots));
  rows.layers = memory.take(layout.layer_count * sizeof(Layer) / 16);

  Layer& first = layout.layers[0];
  first.input = memory.sheet(tiled ? 0 : bands, quads(first.inputs));
  for (int l = 0; l < layout.layer_count; ++l) {
    Layer& layer = layout.layers[l];
    const int inputs = quads(layer.inputs), outputs = quads(layer.outputs);
    layer.output = memory.sheet(bands, outputs);
    layer.delta = memory.sheet(bands, outputs);
    if (memory.used > kMostSize) return memory.used;
    update.cycles += kBiasBand * bands;
    if (l == 0 && tiled) continue;
    layer.forward = carry.split(bands, outputs, inputs, activation_cost(layer.activation));
    layer.gradient = update.split(inputs, outputs, bands, kPost);
    if (l == 0) continue;
    layer.backward = carry.split(bands, inputs, outputs, kSlope);
    layer.input = layout.layers[l - 1].output;
    layer.input_activation = layout.layers[l - 1].activation;
  }
  layout.last = layout.layers[layout.layer_count - 1];

  const int outputs = layout.last.output.quads;
  rows.targets = memory.sheet(bands, shapes.labelled ? 1 : outputs);
  rows.target_quads = Divisor(rows.targets.quads);
  rows.first_quads = Divisor(tiled ? first.output.quads : first.input.quads);
  rows.team_bits = std::min(int(std::bit_width(unsigned(outputs - 1))), 5);
  while (rows.team_bits > 0 && cut.rows << rows.team_bits > kThreads) --rows.team_bits;
  carry.cycles += parts(cut.rows, kThreads) * (kLossStart + kLossRound * rows.team_bits +
                                               kLossQuad * shifted(outputs, rows.team_bits));

  update.post(rows.parameters, rows.count);
  rows.gradients = update.sums(slice, rows.count, rows.count);
  update.receive(rows.parameters, rows.count);
  if (tiled) {
    const int count = cut.rows * first.output.quads;
    rows.partials = carry.sums(count, layout.tiles.count / layout.tiles.across, rows.count);
    carry.post(count, rows.count);
  }
  return memory.used;
}

bool can_run(const Shapes& shapes) {
  const Plan& plan = shapes.plan;
  if (plan.dtype != DType::float32 || plan.stage_count > kMaxLayers) return false;
  for (int s = 0; s < plan.stage_count; ++s) {
    const Stage& stage = plan.stages[s];
    if (stage.kind != StageKind::dense) return false;
    if (greatest(stage.inputs, stage.outputs) > kMostSize) return false;
  }
  return shapes.batch_size <= 4 * kMostSize;
}

}  // namespace

std::optional<Layout> lay_out(const Card& card, const Shapes& shapes, const Cut& cut) {
  Layout layout{int(shapes.batch_size), shapes.plan.stage_count};
  RowBlocks& rows = layout.rows;
  TileBlocks& tiles = layout.tiles;
  rows.rows = cut.rows;
  rows.count = parts(layout.batch_size, cut.rows);
  if (cut.tile_depth) {
    const Stage& first = shapes.plan.stages[0];
    tiles.across = parts(quads(first.outputs), cut.tile_width);
    tiles.count = tiles.across * parts(quads(first.inputs), cut.tile_depth);
  }
  if (rows.count + tiles.count > card.multiprocessors) return {};

  Path tile, carry, update;
  const Index room = least(Index(card.shared_bytes / 16) - 64, kMostSize);
  const Index tile_quads = tiles.count ? lay_out_tiles(shapes, cut, layout, tile) : 0;
  if (tile_quads > room) return {};
  const Index row_quads = lay_out_rows(shapes, cut, layout, carry, update);
  if (row_quads > room) return {};
  layout.shared_quads = int(greatest(tile_quads, row_quads));
  // The row blocks update their parameters while the tile blocks work.
  layout.cycles = int(carry.cycles + std::max(tile.cycles, update.cycles) +
                      kContention * std::min(tile.cycles, update.cycles));
  return layout;
}

std::optional<Layout> choose_layout(const Card& card, const Shapes& shapes) {
  if (!can_run(shapes)) return {};
  std::optional<Layout> best;
  const auto consider = [&](const Cut& cut) {
    const auto layout = lay_out(card, shapes, cut);
    if (layout && (!best || layout->cycles < best->cycles)) best = layout;
  };
  const int bands = quads(shapes.batch_size);
  const int depth = quads(shapes.plan.stages[0].inputs),
            width = quads(shapes.plan.stages[0].outputs);
  const int fewest = parts(bands, card.multiprocessors);
  for (int each = fewest; each <= least(bands, 16 * fewest); each += parts(each, 2)) {
    consider({4 * each, 0, 0});
    const int spare = card.multiprocessors - parts(bands, each);
    for (int across = 1; across <= least(spare, width); across *= 2) {
      for (int down = int(least(spare / across, depth)); down > 0; down = down * 2 / 3) {
        consider({4 * each, parts(depth, down), parts(width, across)});
      }
    }
  }
  return best;
}

}  // namespace fastnn::cuda::persistent
