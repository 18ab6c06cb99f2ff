// How one training step is dealt out to blocks and threads. This is plain data, which the host
// works out from shapes and the card's limits alone.
//
// A *row block* carries a few rows of the batch through the network. It holds a copy of the
// parameters, and owns a slice of them, which it updates. A large first kernel is instead cut into
// tiles, and each of those stays with a *tile block*. Sizes count *quads* of four floats.
#pragma once

#include <optional>

#include "cuda/runtime.h"

namespace fastnn::cuda::persistent {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kMaxLayers = 12;
// How many quads a thread awaits at once.
constexpr int kInFlight = 8;

// Divides without the slow instructions, where the two numbers' product is below 2^31.
struct Divisor {
  int value;
  unsigned inverse;

  Divisor() = default;
  explicit Divisor(int by) : value(by), inverse(unsigned(ceil_div(Index(1) << 31, by))) {}
  FASTNN_INLINE int divide(int x) const { return int(std::uint64_t(2u * x) * inverse >> 32); }
};

// A matrix in shared memory, filled up with zeros to whole squares of 4 x 4 floats. A spare quad
// follows every fourth row, so that neighbouring squares start in different banks.
struct Sheet {
  int start, quads;

  FASTNN_INLINE int band() const { return 4 * quads + 1; }
  FASTNN_INLINE int at(int row, int quad) const { return start + row * quads + (row >> 2) + quad; }
};

// A product's result is cut into squares, each of which 2^split_bits lanes of one warp share.
struct Split {
  int squares;
  Divisor across;
  int paired;  // 1 if neighbouring lanes take squares that lie one above the other
  int split_bits;
  int depth;  // in squares
};

// Sums over what other blocks sent, each of which 2^split_bits lanes of one warp share.
struct Sums {
  int count, senders, split_bits;
};

// A row block's view of a dense layer. If the layer is tiled, only its bias and output are here.
struct Layer {
  Sheet kernel, output, delta;
  int bias;  // a row of output.quads
  int inputs, outputs;
  Activation activation;
  bool has_bias;
  Split forward, backward, gradient;
};

struct RowBlocks {
  int count, rows;
  // Shared memory starts with the parameters, so a position among them is also an address.
  int parameters;
  int owned;       // where the block's slice starts, which its optimizer's slots follow
  Sums gradients;  // one for each quad of the slice
  Sums partials;   // of the tiled layer's products
  // There are two of each, `second` quads apart, so that the next step's can be on their way.
  Sheet features, targets;
  int second;
  Divisor first_quads;  // of the first layer's output, or of the features if it is not tiled
  Divisor target_quads;
  int team_bits;  // 2^team_bits lanes share a row's loss
};

struct TileBlocks {
  int count;  // 0 if the first layer is not tiled
  int across;
  Sheet kernel, features, delta;
  int slot;  // from the kernel to each of the optimizer's slots in turn
  int second;
  Divisor feature_quads, delta_quads;
  Split forward, gradient;
};

struct Layout {
  int batch_size, layer_count;
  int shared_quads;
  RowBlocks rows;
  TileBlocks tiles;
  Layer layers[kMaxLayers];
  int cycles;  // an estimate for one step, without the costs that all layouts share
};

// The choices from which a layout follows.
struct Cut {
  int rows;                    // for a row block; a multiple of 4
  int tile_depth, tile_width;  // in quads, or 0 to leave the first layer whole
};

struct Shapes {
  const Plan& plan;
  Index batch_size;
  int slots;
  bool labelled;
};

// Nothing if it does not fit on the card.
std::optional<Layout> lay_out(const Card& card, const Shapes& shapes, const Cut& cut);

// The fastest layout by estimate, or nothing if none fits or the kernel cannot run this plan.
std::optional<Layout> choose_layout(const Card& card, const Shapes& shapes);

// Whether a step would be quicker than under the graph schedule, by estimate.
bool beats_graph(const Card& card, const Shapes& shapes, const Layout& layout);

}  // namespace fastnn::cuda::persistent
