#include "cpu/kernels/product.h"

#include "cpu/kernels/one_row.h"
#include "cpu/kernels/skipping.h"
#include "cpu/kernels/tiles.h"
#include "cpu/kernels/updating.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// A block of one operand stays in L2 while the other passes: B if it is packed, and otherwise A.
constexpr Index kBlockDepth = kSumBlock;
constexpr Index kBlockRows = (kIsFloat ? 88 : 44) * kTileRows;
constexpr Index kBlockCols = kIsFloat ? 512 : 256;
constexpr Index kBandRows = 16 * kTileRows;  // the rows of A that pass a packed B together
constexpr Index kPackedStride = kBlockDepth + kLineLength;

constexpr Index kScratchA = kBlockRows * kPackedStride;
constexpr Index kScratchB = kBlockDepth * kBlockCols;
constexpr Index kPartials = kBlockRows * 512;
constexpr Index kScratch = kScratchA + kScratchB + kPartials;

constexpr Index kDotBlockRows = 64, kDotBlockCols = 2 * kLanes;
constexpr Index kDotScratchB = kDotBlockCols * padded_stride(kDotDepth);
static_assert(kDotScratchB + kDotBlockRows * padded_stride(kDotDepth) <= kScratch);

// The size of the fewest equal blocks, each at most `limit` and a multiple of `unit`.
FASTNN_INLINE Index even_block(Index total, Index limit, Index unit) {
  return total <= limit ? total : round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

FASTNN_INLINE Matrix packed(Real* memory, Index stride, const Matrix& source, Index rows,
                            Index cols) {
  const Matrix target{memory, stride, 1, 0, true};
  copy(target, source, rows, cols);
  return target;
}

// Multiplies a block of A by one strip of B, for the result from (`top`, `j`) on. `partial`
// carries the sums from one block of depth to the next.
void multiply_strip(const Matrix& a, const Matrix& b, Index rows, Index cols, Index depth,
                    Real* partial, bool first, bool last, const Epilogue& epilogue, Index top,
                    Index j, Workspace& workspace) {
  alignas(64) Real buffer[4 * kTileRows * kStrip], bias[kStrip];
  const int vectors = int(ceil_div(cols, kLanes));
  Tile tile{depth,
            a.data,
            a.row,
            a.col,
            b.data,
            b.row,
            {.c = last ? buffer : partial,
             .c_row = last ? vectors * kLanes : kStrip,
             .earlier = first ? nullptr : partial,
             .earlier_row = kStrip}};
  const bool is_buffered = last && !tile.to.take_over(epilogue, top, j, cols, bias);
  const bool prefetches = last && depth >= 32 && workspace.output_is_cold;
  const auto do_tiles = [&](Index i, Index count, Index height) FASTNN_LAMBDA {
    if (is_buffered) tile.to.c_first = i;
    if (prefetches) epilogue.prefetch(top + i, j, count * height, cols);
    multiply_tiles(tile, i, int(height), cols, count, workspace.lookahead);
    if (is_buffered) finish(epilogue, top + i, j, buffer, vectors * kLanes, count * height, cols);
  };
  const Index tallest = vectors == 1 ? kNarrowTileRows : kTileRows;
  // Shallow and narrow tiles are quick, so several share each call.
  const Index group = depth > 128    ? 1
                      : vectors == 1 ? 4 * kTileRows * kTileVectors / kNarrowTileRows
                                     : 4;
  Index full = vectors == 1 ? rows / kNarrowTileRows : rows / kTileRows;
  // Two middling tiles are faster than a full one and a sliver.
  if (const Index spare = rows - full * tallest; full && spare && spare <= kTileRows / 2) --full;
  for (Index n = 0; n < full; n += group) do_tiles(n * tallest, least(group, full - n), tallest);
  for (Index left = rows - full * tallest; left;) {
    const Index height = left <= kTileRows ? left : (left + 1) / 2;
    do_tiles(rows - left, 1, height);
    left -= height;
  }
}

bool packs_b(const Job& job) {
  // Wide tiles gain little from it, as a strip does not fit L1 either way.
  const Index worthwhile_rows = (kTileVectors < 4 ? 4 : 24) * kTileRows;
  const Matrix& b = job.b;
  const bool is_awkward =
      b.row > 2 * kStrip || b.row % kLanes || std::uintptr_t(b.data) % kVectorBytes;
  return b.col != 1 || (is_awkward && job.rows > worthwhile_rows);
}

void multiply_block(const Job& job, bool pack_b, Workspace& workspace) {
  Real *const scratch_b = workspace.scratch, *const scratch_a = scratch_b + kScratchB;
  Real* const partials = scratch_a + kScratchA;
  // A wide tile reads A so slowly that it may as well come from L3.
  const bool a_is_awkward = job.a.col != 1 || (kTileVectors < 4 && crowds_cache(job.a.row));
  const bool pack_a = a_is_awkward && job.cols > 4 * kStrip;
  // A shallow product mostly writes, which is fastest down whole strips.
  const Index band = pack_b && job.depth > 128 ? kBandRows : kBlockRows;

  for (Index k = 0; k < job.depth; k += kBlockDepth) {
    const Index depth = least(kBlockDepth, job.depth - k);
    Matrix b = job.b.from(k, 0);
    if (pack_b) {
      const Index width = least(kStrip, round_up(job.cols, kLanes));
      const Matrix strips{scratch_b, width, 1, (depth - 1) * kStrip, true};
      copy(strips, b, depth, job.cols);
      b = strips;
    }
    Real* partial = partials;
    for (Index i = 0; i < job.rows; i += band) {
      const Index rows = least(band, job.rows - i);
      Matrix a = job.a.from(i, k);
      if (pack_a) a = packed(scratch_a, kPackedStride, a, rows, depth);
      for (Index j = 0; j < job.cols; j += kStrip, partial += rows * kStrip) {
        const Index cols = least(kStrip, job.cols - j);
        Matrix strip = b.from(0, j);
        if (cols % kLanes && !b.padded) {
          strip = packed(scratch_b, round_up(cols, kLanes), strip, depth, cols);
        }
        multiply_strip(a, strip, rows, cols, depth, partial, k == 0, k + depth == job.depth,
                       job.epilogue, i, j, workspace);
      }
    }
  }
}

void multiply_by_tiles(const Job& job, Workspace& workspace) {
  const bool pack_b = packs_b(job);
  // With one band of rows, a wide block of B would only push other things out of the cache.
  const Index widest = pack_b && job.rows <= kBandRows ? kBlockCols / 4 : kBlockCols;
  if (job.rows <= kBlockRows && job.cols <= widest) return multiply_block(job, pack_b, workspace);
  const Index width = even_block(job.cols, widest, kStrip);
  const Index tallest =
      kBlockRows * (pack_b ? kPartials / kBlockRows / round_up(width, kStrip) : 1);
  const Index height = even_block(job.rows, tallest, kTileRows);
  for (Index j = 0; j < job.cols; j += width) {
    for (Index i = 0; i < job.rows; i += height) {
      multiply_block(job.part(i, j, least(height, job.rows - i), least(width, job.cols - j)),
                     pack_b, workspace);
    }
  }
}

void multiply_by_dots(const Job& job, Workspace& workspace) {
  Real* const scratch = workspace.scratch;
  alignas(64) Real sums[kDotBlockRows * kDotBlockCols];
  const Index stride = padded_stride(least(job.depth, kDotDepth));
  const Matrix& out = job.epilogue.out;
  const bool direct = job.epilogue.only_stores() && !job.epilogue.bias && !out.padded;
  // Rows go in blocks only for the sake of a buffer, or of a second pass over them.
  const bool one_pass = job.cols <= kDotBlockCols && job.depth <= kDotDepth;
  const Index height = direct && one_pass && job.a.col == 1 ? job.rows : kDotBlockRows;
  for (Index j = 0; j < job.cols; j += kDotBlockCols) {
    const Index cols = least(kDotBlockCols, job.cols - j);
    const Index width = direct ? out.row : round_up(cols, kLanes);
    Matrix b;
    for (Index i = 0; i < job.rows; i += height) {
      const Index rows = least(height, job.rows - i);
      Real* const c = direct ? out.at(i, j) : sums;
      // Stale bits in the padding could be slow subnormals.
      for (Index r = 1; r <= rows && !direct; ++r) store(sums + r * width - kLanes, 0);
      for (Index k = 0; k < job.depth; k += kDotDepth) {
        const Index depth = least(kDotDepth, job.depth - k);
        Matrix a = job.a.from(i, k);
        if (a.col != 1) a = packed(scratch + kDotScratchB, stride, a, rows, depth);
        if (i == 0 || job.depth > kDotDepth) {
          b = job.b.from(k, j).transposed();
          if (b.col != 1) b = packed(scratch, stride, b, cols, depth);
        }
        multiply_dots(
            {depth, a.data, a.row, 1, b.data, b.row, {c, width, k ? c : nullptr, width}, b.jump},
            rows, cols, workspace.lookahead);
      }
      if (!direct) finish(job.epilogue, i, j, sums, width, rows, cols);
    }
  }
}

void multiply_by_entries(const Job& job, Workspace& workspace) {
  alignas(64) Real sums[kSparseRows * kSparseStrip];
  const Index group = job.depth > kSumBlock ? kSparseRows : kTileRows;
  const Epilogue& epilogue = job.epilogue;

  // B is read in no order. If its rows are each read many times, a pass in order comes first.
  const bool reused = double(job.rows) * job.density > 12 && job.depth * kSparseStrip <= kScratchA;
  for (Index j = 0; j < job.cols; j += kSparseStrip) {
    const Index cols = least(kSparseStrip, job.cols - j);
    Matrix b = job.b.from(0, j);
    if (reused && b.row > kSparseStrip)
      b = packed(workspace.scratch, kSparseStrip, b, job.depth, cols);
    for (Index i = 0; i < job.rows; i += group) {
      const SparseRow* const a = job.sparse_a + i;
      const Index rows = least(group, job.rows - i);
      for (Index c = 0; c < cols && epilogue.kind != Finish::update; c += kStrip) {
        epilogue.prefetch(i, j + c, rows, cols - c);
      }
      workspace.lookahead.advance(kTileRows);
      multiply_sparse(a, rows, b, cols, sums);
      for (Index c = 0; c < cols; c += kStrip) {
        finish(epilogue, i, j + c, sums + c, kSparseStrip, rows, least(kStrip, cols - c));
      }
    }
  }
}

}  // namespace

const Index kProductScratch = kScratch;

bool is_narrow(Index cols, Index depth) {
  // Both sides count vector instructions for each row. Summing the lanes takes about three.
  return cols <= kDotBlockCols &&
         8 * cols * (ceil_div(depth, kLanes) + 3) < 7 * depth * ceil_div(cols, kLanes);
}

Job Job::part(Index i, Index j, Index part_rows, Index part_cols) const {
  return {a.from(i, 0), b.from(0, j),  part_rows,           part_cols,
          depth,        method,        epilogue.from(i, j), sparse_a ? sparse_a + i : nullptr,
          density,      may_skip_zeros};
}

double Job::cycles() const {
  const double m = double(rows), k = double(depth);
  const double n = double(method == Method::dots ? cols : round_up(cols, kLanes));
  const double finishing = epilogue.kind == Finish::update ? 10 : 3;
  if (sparse_a) return m * n * (k * density + finishing) / kLanes;
  return (m * n * (k / 2 + finishing) + 2 * (m + n) * k) / kLanes;
}

void multiply(const Job& job, Workspace& workspace) {
  if (job.sparse_a) return multiply_by_entries(job, workspace);
  if (job.rows == 1 && try_updating(job, workspace.lookahead)) return;
  if (try_one_row(job, workspace.scratch)) return;
  if (job.method == Method::dots) return multiply_by_dots(job, workspace);
  if (job.may_skip_zeros && try_skipping_zeros(job, workspace)) return;
  if (try_updating(job, workspace.lookahead)) return;
  multiply_by_tiles(job, workspace);
}

}  // namespace fastnn::cpu::FASTNN_BUILD
