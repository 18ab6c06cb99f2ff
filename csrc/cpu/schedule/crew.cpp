#include "cpu/schedule/crew.h"

#include "cpu/kernels/lines.h"
#include "cpu/kernels/skipping.h"

namespace fastnn::cpu::FASTNN_BUILD {

Matrix make_matrix(Arena& arena, Index rows, Index cols) {
  const Index stride = padded_stride(cols);
  return {arena.take<Real>(rows * stride), stride, 1, 0, true};
}

Scratch::Scratch(Arena& arena, int threads, Index cols, bool for_products)
    : size_(round_up(greatest(line_scratch(cols), for_products ? kProductScratch : 0),
                     2 * kLineLength)),
      memory_(arena.take<Real>(threads * size_)) {}

Index Crew::pieces_for(double cycles) const {
  // One piece for each thread keeps data in place. Long work gets a few more, so that a slow
  // thread can be helped, and no piece runs so long that an interrupt would wait.
  constexpr double kSmallest = 1500, kWorthSharing = 1e6, kLongest = 2e8;
  if (cycles < kSmallest * team.size) return greatest(1, Index(cycles / kSmallest));
  const double each = cycles / team.size;
  const Index for_balance = team.size > 1 ? least(4, Index(each / kWorthSharing)) : 1;
  return team.size * greatest(for_balance, 1 + Index(each / kLongest));
}

void Crew::multiply(const Job& job, const Job* rider, const Transposition* transposition) const {
  // A team works on matrices that are large, or that other threads have read.
  workspace.output_is_cold = cold_ && (team.size > 1 || job.rows * job.cols > 1 << 16);
  const auto prepare = [&] {
    if (transposition) transpose(transposition->from, job.depth, job.rows, transposition->to);
    transposition = nullptr;
  };
  const auto whole = [&](Index) {
    prepare();
    FASTNN_BUILD::multiply(job, workspace);
    if (rider) FASTNN_BUILD::multiply(*rider, workspace);
  };
  if (!shared_) return whole(0);
  const Index pieces = pieces_for(job.cycles());
  if (pieces == 1) return team.each(1, whole);

  // Weights in strips are cut by columns first, so that a thread meets the same ones in every
  // product. Otherwise a cut between rows makes both sides pack B, and one between columns makes
  // them share lines of the result, so the deeper the product, the thinner its pieces may be.
  Index strip = job.sparse_a ? kSparseStrip : kStrip;
  if (job.may_skip_zeros && job.cols >= 4 * kSkippingStrip * team.size) strip = kSkippingStrip;
  const Index strips = ceil_div(job.cols, strip);
  const bool by_strips = job.b.jump || job.epilogue.out.jump;
  // A transposed A is read in short runs, which is slow once it has to come from memory.
  const bool a_is_slow =
      job.a.col != 1 && job.rows * job.depth * Index(sizeof(Real)) > 8 * kCoreCacheBytes;
  const Index thinnest = job.depth > 128 && !a_is_slow ? 16 : 4;
  Index across = least(pieces, strips);
  const auto is_too_thin = [&] {
    const Index height = job.rows * across / pieces;
    return by_strips ? across > team.size && height >= 1024
                     : height >= thinnest * job.cols / across;
  };
  while (across > 1 && (is_too_thin() || pieces % across)) --across;
  const Index down = least(ceil_div(pieces, across), ceil_div(job.rows, kTileRows));
  team.each(across * down, [&](Index piece) {
    prepare();
    const Span cols(job.cols, piece / down, across, strip);
    const Span rows(job.rows, piece % down, down, kTileRows);
    FASTNN_BUILD::multiply(job.part(rows.first, cols.first, rows.count, cols.count), workspace);
    if (rider && rows.first == 0) {
      FASTNN_BUILD::multiply(rider->part(0, cols.first, 1, cols.count), workspace);
    }
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
