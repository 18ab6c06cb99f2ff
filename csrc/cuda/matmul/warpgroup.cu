// Brings the operands into the form that the warpgroup kernel reads, and launches it.
#include "cuda/matmul/warpgroup.cuh"

#include <utility>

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
// a matrix and its transpose.
BoxedOperand box_bf16(const Stream& stream, const Tensor& lines, Format format, Packed* kept,
                      void* room) {
  const bool deep = as_operand<float>(lines).deep, keeps = kept && kept->data;
  const Tensor stored = deep ? lines : transposed(lines);
  const Planes planes = planes_at(keeps ? kept->data : room, format, stored.rows, stored.cols);
  if (!keeps || !kept->fresh) pack(stream, stored, planes);
  if (keeps) kept->fresh = true;
  return {map_boxes(planes), deep};
}

// Reads the operand in place if it can, and otherwise from a deep copy.
BoxedOperand box_tf32(const Stream& stream, const Tensor& lines, bool must_be_deep, void* room) {
  const Operand<float> x = as_operand<float>(lines);
  const Tensor stored = x.deep ? lines : transposed(lines);
  const Index pitch = x.deep ? x.line_stride : x.depth_stride;
  if (x.aligned && pitch >= stored.cols && (x.deep || !must_be_deep)) {
    const Planes planes{stored.data, Format::tf32, stored.rows, stored.cols, pitch};
    return {map_boxes(planes, x.deep ? kBoxRows : Ring<Format::tf32>::kDepth), x.deep};
  }
  const Planes planes = planes_at(room, Format::tf32, lines.rows, lines.cols);
  pack(stream, lines, planes);
  return {map_boxes(planes), true};
}

template <Format kFormat, bool kCrossed = false>
void launch_pairs(const Stream& stream, WarpgroupJob job) {
  using Block = WarpgroupBlock<kFormat, kCrossed>;
  Index lines_a = job.problem.a.lines, lines_b = job.problem.b.lines;
  if (kCrossed) {
    std::swap(job.a, job.b);
    std::swap(lines_a, lines_b);
  }
  job.pairs_down = int(ceil_div(lines_a, kPair * kWarpgroupRows));
  job.tiles_across = int(ceil_div(lines_b, warpgroup_cols(kFormat)));
  const Index pairs =
      least(Index(job.pairs_down) * job.tiles_across, stream.card.multiprocessors / kPair);
  launch(stream, warpgroup_kernel<kFormat, kCrossed>,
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
                         const Method& method, void* workspace) {
  Arena arena(workspace);
  const Workspace room = lay_out(stream.card, matmul, arena);
  const Format format = format_of(matmul.precision);
  const bool direct = format != Format::triple && only_stores(problem.sums) && problem.sums.quads;
  WarpgroupJob job{.problem = problem, .scratch = direct ? nullptr : room.scratch};
  if (format == Format::tf32) {
    job.a = box_tf32(stream, matmul.a, true, room.a);
    job.b = box_tf32(stream, transposed(matmul.b), !method.crosses, room.b);
    return job.b.deep ? launch_pairs<Format::tf32>(stream, job)
                      : launch_pairs<Format::tf32, true>(stream, job);
  }
  job.a = box_bf16(stream, matmul.a, format, matmul.a_packed, room.a);
  job.b = box_bf16(stream, transposed(matmul.b), format, matmul.b_packed, room.b);
  return format == Format::bf16 ? launch_pairs<Format::bf16>(stream, job)
                                : launch_pairs<Format::triple>(stream, job);
}

}  // namespace fastnn::cuda
