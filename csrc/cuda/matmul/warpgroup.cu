// Brings the operands into the form that the warpgroup kernel reads, and launches it.
#include "cuda/matmul/warpgroup.cuh"

#include "cuda/matmul/launchers.h"

namespace fastnn::cuda {
namespace {

struct Workspace {
  void *a, *b;
  float* scratch;
};

Workspace lay_out(const Card& card, const Matmul& matmul, Arena& arena) {
  const Format format = format_of(matmul.precision);
  const auto room = [&](const Tensor& x) {  // for either way round
    return arena.take<char>(planes_at(nullptr, format, round_up(x.rows, 64), x.cols).bytes());
  };
  return {room(matmul.a), room(matmul.b),
          arena.take<float>(Index(card.multiprocessors) * kWarpgroupRows * warpgroup_cols(format))};
}

// `lines` is a, or b's transpose. bf16 planes keep the operand's way round, so that one copy serves
// a matrix and its transpose. tf32 operands must be deep, and are read in place if they are.
BoxedOperand box(const Stream& stream, const Tensor& lines, Format format, Packed* kept,
                 void* room) {
  const Operand<float> operand = as_operand<float>(lines);
  const bool tf32 = format == Format::tf32, deep = tf32 || operand.deep;
  const Tensor stored = deep ? lines : transposed(lines);
  if (tf32 && operand.deep && operand.aligned && operand.line_stride >= stored.cols) {
    return {map_boxes({stored.data, format, stored.rows, stored.cols, stored.row_stride}), true};
  }
  const bool keeps = !tf32 && kept && kept->data;
  const Planes planes = planes_at(keeps ? kept->data : room, format, stored.rows, stored.cols);
  if (!keeps || !kept->fresh) pack(stream, stored, planes);
  if (keeps) kept->fresh = true;
  return {map_boxes(planes), deep};
}

template <Format kFormat>
void launch_pairs(const Stream& stream, const WarpgroupJob& job) {
  using Block = WarpgroupBlock<kFormat>;
  const Index pairs =
      least(Index(job.pairs_down) * job.tiles_across, stream.card.multiprocessors / kPair);
  launch(stream, warpgroup_kernel<kFormat>,
         {.grid = unsigned(kPair * pairs),
          .block = Block::kThreads,
          .shared_bytes = Block::kSharedBytes,
          .cluster = kPair,
          .overlap = true},
         job);
}

}  // namespace

std::size_t warpgroup_workspace_bytes(const Card& card, const Matmul& matmul) {
  Arena measure;
  lay_out(card, matmul, measure);
  return measure.used();
}

void multiply_warpgroups(const Stream& stream, const Matmul& matmul, const Problem<float>& problem,
                         void* workspace) {
  Arena arena(workspace);
  const Workspace room = lay_out(stream.card, matmul, arena);
  const Format format = format_of(matmul.precision);
  const bool direct = format != Format::triple && only_stores(problem.sums) && problem.sums.quads;
  const WarpgroupJob job{box(stream, matmul.a, format, matmul.a_packed, room.a),
                         box(stream, transposed(matmul.b), format, matmul.b_packed, room.b),
                         problem,
                         direct ? nullptr : room.scratch,
                         int(ceil_div(matmul.a.rows, kPair * kWarpgroupRows)),
                         int(ceil_div(matmul.b.cols, warpgroup_cols(format)))};
  switch (format) {
    case Format::tf32:
      return launch_pairs<Format::tf32>(stream, job);
    case Format::bf16:
      return launch_pairs<Format::bf16>(stream, job);
    case Format::triple:
      return launch_pairs<Format::triple>(stream, job);
  }
}

}  // namespace fastnn::cuda
