// A block that keeps one tile of the first kernel, with its optimizer state. Each step it
// multiplies the whole batch by the tile, sends that to the row blocks, and updates the tile from
// their reply.
#pragma once

#include "cuda/persistent/mail.cuh"
#include "cuda/persistent/sheets.cuh"

namespace fastnn::cuda::persistent {

FASTNN_DEVICE void run_tile_block(const Job& job, int tile, int steps) {
  const Layout& layout = job.layout;
  const TileBlocks& tiles = layout.tiles;
  const Layer& layer = layout.layers[0];
  const int rows = layout.rows.count * layout.rows.rows, all_quads = layer.output.quads;
  const int depth = 4 * tiles.features.quads, width = tiles.kernel.quads;
  const int slab = tile / tiles.across;
  const int first_input = slab * depth, first_quad = tile % tiles.across * width;
  // The last tile of a slab may reach beyond the layer.
  const int last_quad = all_quads - first_quad - 1;

  const auto move_tile = [&](Way way) {
    for (int i = threadIdx.x; i < min(depth, layer.inputs - first_input) * width; i += kThreads) {
      const int row = i / width, quad = i % width, col = 4 * (first_quad + quad);
      transfer(way, job.arrays[0].kernel, job.slots, (first_input + row) * layer.outputs + col,
               layer.outputs - col, tiles.kernel.at(row, quad), tiles.slot);
    }
  };
  const auto features = [&](int step) {
    return Sheet{tiles.features.start + step % 2 * tiles.second, tiles.features.quads};
  };
  const auto fetch_features = [&](int step) {
    const int first = step * layout.batch_size;
    fetch(features(step), tiles.feature_quads, rows,
          job.features + first * layer.inputs + first_input, layer.inputs,
          min(layout.batch_size, job.count - first), layer.inputs - first_input);
    ptx::commit_copies();
  };

  fetch_features(0);
  move_tile(Way::in);
  for (int step = 0; step < steps; ++step) {
    const unsigned stamp = stamp_of(job, step);
    ptx::await_copies<0>();
    __syncthreads();
    multiply<Lie::deep, Lie::wide>(
        tiles.forward, features(step), tiles.kernel, [&](int row, int quad, const Quad& value) {
          if (quad > last_quad) return;
          post(job.partials, (slab * rows + row) * all_quads + first_quad + quad, value, stamp);
        });

    if (step + 1 < steps) fetch_features(step + 1);
    const auto coefficients = job.agenda->coefficients[step];
    const bool failed = receive(
        job.deltas, stamp, threadIdx.x, kThreads, rows * width,
        [&](int i) {
          const int row = tiles.delta_quads.divide(i);
          return row * all_quads + first_quad + min(i - row * width, last_quad);
        },
        [&](int i, const Quad& delta) {
          shared(tiles.delta.start + i + (tiles.delta_quads.divide(i) >> 2)) = delta;
        });
    if (__syncthreads_or(failed)) break;

    multiply<Lie::wide, Lie::wide>(
        tiles.gradient, features(step), tiles.delta, [&](int row, int quad, const Quad& gradient) {
          update(job.rule, coefficients, tiles.kernel.at(row, quad), tiles.slot, gradient);
        });
  }
  ptx::await_copies<0>();
  __syncthreads();
  move_tile(Way::out);
}

}  // namespace fastnn::cuda::persistent
