#include "cpu/schedule/crew.h"

#include "cpu/kernels/lines.h"
#include "cpu/kernels/skipping.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// A product's result, cut into about `pieces` pieces.
struct Grid {
  Index strip, across, down;

  FASTNN_INLINE Grid(const Job& job, Index pieces, Index threads) {
    // Weights in strips are cut by columns first, so that a thread meets the same ones in every
    // product. Otherwise a cut between rows makes both sides pack B, and one between columns makes
    // them share lines of the result, so the deeper the product, the thinner its pieces may be.
    strip = job.sparse_a ? kSparseStrip : kStrip;
    if (job.may_skip_zeros && job.cols >= 4 * kSkippingStrip * threads) strip = kSkippingStrip;
    const Index strips = ceil_div(job.cols, strip);
    const bool by_strips = job.b.jump || job.epilogue.out.jump;
    // A transposed A is read in short runs, which is slow once it has to come from memory.
    const bool a_is_slow =
        job.a.col != 1 && job.rows * job.depth * Index(sizeof(Real)) > 8 * kCoreCacheBytes;
    const Index thinnest = job.depth > 128 && !a_is_slow ? 16 : 4;
    across = least(pieces, strips);
    const auto is_too_thin = [&] {
      const Index height = job.rows * across / pieces;
      return by_strips ? across > threads && height >= 1024
                       : height >= thinnest * job.cols / across;
    };
    while (across > 1 && (is_too_thin() || pieces % across)) --across;
    down = least(ceil_div(pieces, across), ceil_div(job.rows, kTileRows));
  }

  FASTNN_INLINE Index size() const { return across * down; }

  void multiply_piece(const Job& job, const Job* rider, Index piece, Workspace& workspace) const {
    const Span cols(job.cols, piece / down, across, strip);
    const Span rows(job.rows, piece % down, down, kTileRows);
    if (!cols.count || !rows.count) return;  // in the smaller of two jobs
    multiply(job.part(rows.first, cols.first, rows.count, cols.count), workspace);
    if (rider && rows.first == 0) multiply(rider->part(0, cols.first, 1, cols.count), workspace);
  }
};

}  // namespace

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
  workspace.output_is_cold = is_cold(job.rows * job.cols);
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

  const Grid grid(job, pieces, team.size);
  team.each(grid.size(), [&](Index piece) {
    prepare();
    grid.multiply_piece(job, rider, piece, workspace);
  });
}

void Crew::multiply_both(const Job (&jobs)[2], const Job* const (&riders)[2]) const {
  workspace.output_is_cold = is_cold(2 * jobs[1].rows * jobs[1].cols);
  const Grid grid(jobs[1], ceil_div(pieces_for(2 * jobs[1].cycles()), 2), ceil_div(team.size, 2));
  team.each(2 * grid.size(), [&](Index number) {
    const int half = number >= grid.size();
    const Index piece = number - half * grid.size();
    grid.multiply_piece(jobs[half], nullptr, piece, workspace);
    if (piece == 0 && riders[half]) FASTNN_BUILD::multiply(*riders[half], workspace);
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
