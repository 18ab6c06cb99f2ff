#include "cuda/persistent/layout.h"

#include <bit>

namespace fastnn::cuda::persistent {
namespace {

// Nothing larger fits, and below this no size overflows an int.
constexpr Index kMostSize = 1 << 14;

int quads(Index floats) { return int(ceil_div(floats, 4)); }
int parts(int whole, int part) { return (whole + part - 1) / part; }

// Hands out a block's shared memory, and adds up what its step costs. Costs are rough counts of
// cycles: 85 for a square of a product's depth, 600 for a trip to the L2 cache, 30 for a shuffle.
// They only rank the choices.
class Planner {
 public:
  Index used = 0, cycles = 0;

  int take(Index count) {
    used += count;
    return int(used - count);
  }

  Sheet sheet(int bands, int width) { return {take(Index(bands) * (4 * width + 1)), width}; }

  // `finish` is the cost of one quad of the result.
  Split split(int down, int across, int depth, int finish) {
    const int squares = down * across;
    const int bits = cheapest([&](int bits) {
      const Index warps = parts(squares, 32 >> bits);
      const int shuffles = bits < 2 ? 35 * bits : 35 + 10 * bits;
      const Index issue =
          40 + 85 * parts(depth, 1 << bits) + shuffles + finish * (4 >> least(bits, 2));
      return ceil_div(warps, 4) * issue + ceil_div(warps, kWarps) * (120 + 30 * bits);
    });
    return {squares, Divisor(across), 1 - down % 2, bits, depth};
  }

  Sums sums(int count, int senders) {
    const int bits = cheapest([&](int bits) {
      const Index loads = parts(senders, 1 << bits);
      return parts(count, kThreads >> bits) *
             (600 * ceil_div(loads, kInFlight) + 30 * loads + 35 * bits + (bits > 3) * 30 * loads);
    });
    return {count, senders, bits};
  }

  // Quads that go through the L2 cache.
  void move(Index count) { cycles += count * 3 / 4; }

 private:
  template <class Cost>
  int cheapest(Cost&& cost) {
    int best = 0;
    Index lowest = cost(0);
    for (int bits = 1; bits <= 5; ++bits) {
      if (const Index next = cost(bits); next < lowest) best = bits, lowest = next;
    }
    cycles += lowest;
    return best;
  }
};

int activation_cost(Activation activation) {
  return activation == Activation::tanh || activation == Activation::sigmoid ? 130 : 45;
}

Planner lay_out_tiles(const Shapes& shapes, const Cut& cut, Layout& layout) {
  Planner planner;
  const Stage& first = shapes.plan.stages[0];
  const int bands = layout.rows.count * cut.rows / 4, depth = cut.tile_depth,
            width = cut.tile_width;
  TileBlocks& tiles = layout.tiles;
  tiles.across = parts(quads(first.outputs), width);
  tiles.count = tiles.across * parts(quads(first.inputs), depth);
  tiles.kernel = planner.sheet(depth, width);
  tiles.slot = int(planner.used);
  planner.take(planner.used * shapes.slots);
  tiles.delta = planner.sheet(bands, width);
  tiles.features = planner.sheet(bands, depth);
  tiles.second = int(planner.used) - tiles.features.start;
  planner.take(tiles.second);
  tiles.feature_quads = Divisor(depth);
  tiles.delta_quads = Divisor(width);
  tiles.forward = planner.split(bands, width, depth, 20);
  tiles.gradient = planner.split(depth, width, bands, 40 + 40 * shapes.slots);
  planner.cycles += 600 * parts(4 * bands * width, kThreads * kInFlight);
  planner.move(8 * bands * width);
  return planner;
}

Planner lay_out_rows(const Shapes& shapes, const Cut& cut, Layout& layout) {
  Planner planner;
  const bool tiled = cut.tile_depth;
  const int bands = cut.rows / 4;
  RowBlocks& rows = layout.rows;
  for (int l = 0; l < layout.layer_count; ++l) {
    const Stage& stage = shapes.plan.stages[l];
    Layer& layer = layout.layers[l];
    layer.inputs = int(stage.inputs);
    layer.outputs = int(stage.outputs);
    layer.activation = stage.activation;
    layer.has_bias = stage.bias != kAbsent;
    layer.kernel = planner.sheet(l || !tiled ? quads(stage.inputs) : 0, quads(stage.outputs));
    layer.bias = planner.take(quads(stage.outputs));
  }
  if (planner.used > kMostSize) return planner;
  rows.parameters = int(planner.used);
  const int slice = parts(rows.parameters, rows.count);
  rows.owned = planner.take(slice * (1 + shapes.slots));

  Index gradient_cycles = 0;
  for (int l = 0; l < layout.layer_count; ++l) {
    Layer& layer = layout.layers[l];
    const int inputs = quads(layer.inputs), outputs = quads(layer.outputs);
    layer.output = planner.sheet(bands, outputs);
    layer.delta = planner.sheet(bands, outputs);
    if (l == 0 && tiled) continue;
    layer.forward = planner.split(bands, outputs, inputs, activation_cost(layer.activation));
    if (l) layer.backward = planner.split(bands, inputs, outputs, 40);
    gradient_cycles -= planner.cycles;
    layer.gradient = planner.split(inputs, outputs, bands, 20);
    gradient_cycles += planner.cycles;
  }

  const Layer &first = layout.layers[0], &last = layout.layers[layout.layer_count - 1];
  rows.features = planner.sheet(tiled ? 0 : bands, quads(first.inputs));
  rows.targets = planner.sheet(bands, shapes.labelled ? 1 : quads(last.outputs));
  rows.second = int(planner.used) - rows.features.start;
  planner.take(rows.second);
  rows.first_quads = Divisor(quads(tiled ? first.outputs : first.inputs));
  rows.target_quads = Divisor(rows.targets.quads);
  rows.team_bits = int(least(std::bit_width(unsigned(last.outputs - 1)), 5));
  while (rows.team_bits > 0 && cut.rows << rows.team_bits > kThreads) --rows.team_bits;
  planner.cycles += parts(cut.rows, kThreads) *
                    (200 + 60 * rows.team_bits + 150 * parts(last.outputs, 1 << rows.team_bits));

  Planner owner;
  rows.gradients = owner.sums(slice, rows.count);
  owner.move(3 * rows.parameters);
  owner.cycles += gradient_cycles + 600 * parts(rows.parameters, kThreads * kInFlight);
  planner.cycles -= gradient_cycles;
  if (tiled) {
    const int senders = layout.tiles.count / layout.tiles.across;
    rows.partials = planner.sums(cut.rows * quads(first.outputs), senders);
    planner.move(Index(rows.partials.count) * (senders + 1));
  }
  // The row blocks update their parameters while the tile blocks work.
  layout.cycles = int(planner.cycles + greatest(owner.cycles, layout.cycles));
  return planner;
}

bool can_run(const Shapes& shapes) {
  const Plan& plan = shapes.plan;
  if (plan.dtype != DType::float32 || plan.stage_count > kMaxLayers) return false;
  for (int s = 0; s < plan.stage_count; ++s) {
    const Stage& stage = plan.stages[s];
    if (stage.kind != StageKind::dense || stage.positions != 1) return false;
    if (stage.frozen || stage.penalty) return false;
    if (greatest(stage.inputs, stage.outputs) > kMostSize) return false;
  }
  return shapes.batch_size <= 4 * kMostSize;
}

}  // namespace

std::optional<Layout> lay_out(const Card& card, const Shapes& shapes, const Cut& cut) {
  Layout layout{int(shapes.batch_size), shapes.plan.stage_count};
  layout.rows.rows = cut.rows;
  layout.rows.count = parts(layout.batch_size, cut.rows);
  const Index room = Index(card.shared_bytes / 16) - 64;
  Index used = 0;
  if (cut.tile_depth) {
    const Planner tiles = lay_out_tiles(shapes, cut, layout);
    used = tiles.used;
    layout.cycles = int(tiles.cycles);
  }
  if (used > room || layout.rows.count + layout.tiles.count > card.multiprocessors) return {};
  used = greatest(used, lay_out_rows(shapes, cut, layout).used);
  if (used > room) return {};
  layout.shared_quads = int(used);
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
    for (int pieces = 1; pieces < 2 * width; pieces *= 2) {
      const int tile_width = parts(width, pieces), across = parts(width, tile_width);
      for (int down = int(least(spare / across, depth)); down > 0; down = down * 2 / 3) {
        consider({4 * each, parts(depth, down), tile_width});
      }
    }
  }
  return best;
}

// Both sides are fitted to timings on an H100, with a margin in the graph's favour.
bool beats_graph(const Card& card, const Shapes& shapes, const Layout& layout) {
  Index graph = 0;
  for (int l = 0; l < layout.layer_count; ++l) {
    const Stage& stage = shapes.plan.stages[l];
    const Index products = 3 * shapes.batch_size * stage.inputs * stage.outputs;
    graph += 20000 + products / (40 * card.multiprocessors);
  }
  return 10000 + Index(layout.cycles) * 4 / 3 < graph;
}

}  // namespace fastnn::cuda::persistent
