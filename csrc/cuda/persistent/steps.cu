// The persistent kernel, whose blocks all run at once.
#include "cuda/persistent/job.h"
#include "cuda/persistent/row_block.cuh"
#include "cuda/persistent/tile_block.cuh"

namespace fastnn::cuda::persistent {
namespace {

__global__ void __launch_bounds__(kThreads, 1) steps_kernel(const __grid_constant__ Job job) {
  Agenda& agenda = *job.agenda;
  const int steps = agenda.steps, block = blockIdx.x, row_blocks = job.layout.rows.count;
  if (steps > 0) {
    for (int i = threadIdx.x; i < job.layout.shared_quads; i += kThreads) shared(i) = {};
    __syncthreads();
    if (block >= row_blocks) return run_tile_block(job, block - row_blocks, steps);
  }
  const bool finished = steps == 0 || RowBlock(job, block).run(steps);
  if (block > 0 || threadIdx.x > 0) return;
  if (!finished) {
    agenda.tally.diverged = 1;
  } else if (agenda.bad_features) {
    agenda.tally.bad_features = 1;
  }
}

Launch launch_for(const Layout& layout) {
  return {.grid = unsigned(layout.rows.count + layout.tiles.count),
          .block = kThreads,
          .shared_bytes = layout.shared_quads * sizeof(Quad),
          .cooperative = true};
}

}  // namespace

bool fits(const Stream& stream, const Layout& layout) {
  const Launch shape = launch_for(layout);
  return resident_blocks(stream, steps_kernel, shape) >= shape.grid.x;
}

void launch_steps(const Stream& stream, const Job& job) {
  launch(stream, steps_kernel, launch_for(job.layout), job);
}

}  // namespace fastnn::cuda::persistent
