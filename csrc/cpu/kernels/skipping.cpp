#include "cpu/kernels/skipping.h"

#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// The depth is cut into runs. A run's part of B stays in L1 while the rows of A pass.
constexpr Index kRun = 64;
constexpr Index kSkippingRows = 256, kSkippingCols = 512;

// One bit for each term of a row's run, set where A is not zero.
using Terms = std::uint64_t;

// `a` has stride 1 along one axis, and `terms` has room for whole vectors of rows.
void find_terms(const Matrix& a, Index rows, Index depth, Terms* terms) {
  if (a.col == 1) {
    for (Index i = 0; i < rows; ++i) {
      Terms set = 0;
      const auto add = [&](Index k, auto lanes) FASTNN_LAMBDA {
        set |= Terms(non_zero_lanes(lanes.load(a.data + i * a.row + k))) << k;
      };
      depth == kRun ? each_vector(kRun, add) : each_vector(depth, add);  // the first is unrolled
      terms[i] = set;
    }
    return;
  }
  constexpr Index kBits = 8 * sizeof(Int);
  typedef Terms LaneTerms __attribute__((vector_size(kLanes * sizeof(Terms))));
  each_vector(rows, [&](Index i, auto lanes) FASTNN_LAMBDA {
    LaneTerms all{};
    for (Index first = 0; first < depth; first += kBits) {
      Bits sets{}, bit = sets + 1;
      for (Index k = first, end = least(first + kBits, depth); k < end; ++k, bit += bit) {
        sets |= Bits(lanes.load(a.data + i + k * a.col).v != Reals{}) & bit;
      }
      all |= __builtin_convertvector(sets, LaneTerms) << first;
    }
    __builtin_memcpy(terms + i, &all, sizeof all);
  });
}

// The terms of a @ b are added one by one to `carried`. That is optional, may be where the sums
// land, and has rows of whole vectors with no gap.
struct Run {
  const Terms* terms;
  Matrix a, b;
  const Real* carried;
  Landing to;
};

// Where the vector `v` of a row starts, in a matrix with this jump.
FASTNN_INLINE Index vector_offset(int v, Index jump) {
  return v * kLanes + v / kTileVectors * jump;
}

// Calls `use(sums, i)` with each row. With `is_kept`, it leaves out those without terms.
template <int kVectors, class Use>
FASTNN_INLINE void each_row(const Run& run, Index first, Index end, bool is_kept, const Use& use) {
  // In bytes, as each instruction of the innermost loop counts.
  const Index a_col = run.a.col * Index(sizeof(Real)), b_row = run.b.row * Index(sizeof(Real));
  const auto step = [](const Real* from, Index bytes) FASTNN_LAMBDA {
    return reinterpret_cast<const Real*>(reinterpret_cast<const char*>(from) + bytes);
  };
  const Index jump = run.b.jump;
  const Real* const b = run.b.data;
  for (Index i = first; i < end; ++i) {
    Terms set = run.terms[i];
    if (!set && is_kept) continue;

    Vec sums[1][kVectors];
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { sums[0][v] = 0; });
    if (run.carried) {
      const Real* const carried = opaque(run.carried + i * kVectors * kLanes);
      unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { sums[0][v] = load(carried + v * kLanes); });
    }
    for (const Real* const factors = opaque(run.a.data + i * run.a.row); set; set &= set - 1) {
      const Index k = __builtin_ctzll(set);
      const Vec factor = *step(factors, k * a_col);
      const Real* row = opaque(step(b, k * b_row));
      unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
        if (v && v % kTileVectors == 0) row = opaque(row + jump);
        sums[0][v] = fma(factor, load(row + v * kLanes), sums[0][v]);
      });
    }
    use(sums, i);
  }
}

template <int kVectors>
__attribute__((noinline)) void landing_kernel(const Run& run, Index first, Index end) {
  each_row<kVectors>(run, first, end, run.carried == run.to.c && !run.to.earlier,
                     [&](auto& sums, Index i) FASTNN_LAMBDA { run.to.land(sums, i); });
}

// The divider works on one row's update while the next row's terms are added.
template <int kVectors, class Formula>
__attribute__((noinline)) void updating_kernel(const Run& run, Index first, Index end,
                                               const Epilogue& epilogue, Index left) {
  const bool is_kept = epilogue.is_plain_descent() && !run.carried && !run.to.earlier;
  const Update<Formula> update(epilogue, 0, left);
  const Index stride = epilogue.out.row, jump = epilogue.out.jump;
  each_row<kVectors>(run, first, end, is_kept, [&](auto& sums, Index i) FASTNN_LAMBDA {
    run.to.add_earlier(sums, i);
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      update(i * stride + vector_offset(v, jump), sums[0][v], Whole{});
    });
  });
}

// Plain descent leaves a row whose gradient is zero as it is, and with few terms most rows are so.
bool can_leave_rows(const Job& job) { return job.depth <= 4 && job.epilogue.is_plain_descent(); }

// Does the run from `k` for the strip from `j`. `carried` holds the sums from run to run, and
// `partial` from one block of sums to the next. The first strip finds the terms.
void multiply_run(const Job& job, Index k, Index j, Terms* terms, Real* carried, Real* partial,
                  Workspace& workspace) {
  const Epilogue& epilogue = job.epilogue;
  const Index depth = least(kRun, job.depth - k), cols = least(kSkippingStrip, job.cols - j);
  const Index width = round_up(cols, kLanes);
  const bool last = k + depth == job.depth, ends_block = last || (k + depth) % kSumBlock == 0;
  Matrix b = job.b.from(k, j);
  const bool is_awkward = (b.row > kSkippingStrip && b.row % (2 * kLineLength) == 0) ||
                          b.row % kLanes || std::uintptr_t(b.data) % kVectorBytes;
  if (b.col != 1 || (is_awkward && job.rows > 4 * kTileRows) || (cols % kLanes && !b.padded)) {
    const Matrix packed{workspace.scratch, width, 1, 0, true};
    copy(packed, b, depth, cols);
    b = packed;
  }

  constexpr Index kFinishedTogether = 16;
  alignas(64) Real buffer[kFinishedTogether * kSkippingStrip], bias[kSkippingStrip];
  Run run{.terms = terms,
          .a = job.a.from(0, k),
          .b = b,
          .carried = k % kSumBlock ? carried : nullptr,
          .to = {.c = last         ? buffer
                      : ends_block ? partial
                                   : carried,
                 .c_row = width,
                 .earlier = ends_block && k >= kSumBlock ? partial : nullptr,
                 .earlier_row = width}};
  const bool updates =
      last && epilogue.kind == Finish::update && (epilogue.out.padded || cols == width);
  const bool is_buffered =
      last && !updates && (epilogue.out.jump || !run.to.take_over(epilogue, 0, j, cols, bias));
  const bool leaves_rows = can_leave_rows(job);
  const auto multiply_rows = [&](Index first, Index count) {
    for (Index c = 0; last && !leaves_rows && workspace.output_is_cold && c < cols; c += kStrip) {
      epilogue.prefetch(first, j + c, count, cols - c);
    }
    if (is_buffered) run.to.c_first = first;
    unrolled<kSkippingVectors>([&](auto v) FASTNN_LAMBDA {
      constexpr int kVectors = decltype(v)::value + 1;
      if (width != kVectors * kLanes) return;
      if (!updates) return landing_kernel<kVectors>(run, first, first + count);
      with_rule(epilogue.rule, [&]<class Formula>(Formula) FASTNN_LAMBDA {
        updating_kernel<kVectors, Formula>(run, first, first + count, epilogue, j);
      });
    });
    for (Index c = 0; is_buffered && c < cols; c += kStrip)
      finish(epilogue, first, j + c, buffer + c, width, count, least(kStrip, cols - c));
  };

  const bool is_paced = is_buffered || (last && workspace.output_is_cold);
  const Index group = updates && leaves_rows ? job.rows : is_paced ? kFinishedTogether : 32;
  for (Index i = 0; i < job.rows; i += group) {
    const Index rows = least(group, job.rows - i);
    if (j == 0) find_terms(run.a.from(i), rows, depth, terms + i);
    workspace.lookahead.advance(rows * 5 / 2);
    if (!(leaves_rows && is_buffered)) {
      multiply_rows(i, rows);
      continue;
    }
    for (Index r = i; r < i + rows; ++r) {
      if (terms[r]) multiply_rows(r, 1);
    }
  }
}

void multiply_by_runs(const Job& job, Workspace& workspace) {
  Terms terms[kSumBlock / kRun][kSkippingRows];
  Real* const carried = workspace.scratch + kRun * kSkippingStrip;
  Real* const partials = carried + kSkippingRows * kSkippingStrip;
  for (Index block = 0; block < job.depth; block += kSumBlock) {
    for (Index j = 0; j < job.cols; j += kSkippingStrip) {
      for (Index k = block; k < least(block + kSumBlock, job.depth); k += kRun) {
        multiply_run(job, k, j, terms[(k - block) / kRun], carried, partials + j * job.rows,
                     workspace);
      }
    }
  }
}

// The share of A that is not zero, judged from vectors that are spread over it.
double sample_density(const Job& job) {
  constexpr int kSamples = 16;
  const Matrix a = job.a.col == 1 ? job.a : job.a.transposed();
  const Index lines = job.a.col == 1 ? job.rows : job.depth;
  const Index room = (job.a.col == 1 ? job.depth : job.rows) - kLanes;
  if (room < 0) return 1;
  int count = 0;
  for (int s = 0; s < kSamples; ++s) {
    const Real* const sample =
        a.at(lines * s / kSamples, room * (s * 7 % kSamples) / (kSamples - 1));
    count += __builtin_popcount(non_zero_lanes(load(sample)));
  }
  return count * (1.0 / (kSamples * kLanes));
}

// The density below which skipping is faster. The costs are cycles for one row of one run.
double break_even_density(const Job& job) {
  const double vectors = double(ceil_div(job.cols, kLanes)), depth = double(least(job.depth, kRun));
  const double strips = double(ceil_div(job.cols, kSkippingStrip));
  const double reading_b = vectors / double(job.rows);
  const double saved = 1 - 1.0 / sharers((job.cols - 1) % kStrip + 1);
  const double tiles = depth * (0.55 * (vectors - saved) + reading_b);
  const double each_term = 0.55 * vectors + 1.1 * strips + reading_b;
  const double each_run = 20 * strips + vectors + 1.5 * depth / kLanes;
  if (can_leave_rows(job))
    return (tiles + 2 * vectors) / (depth * (each_term + each_run + 2 * vectors + 30 * strips));
  return (tiles - each_run) / (depth * each_term);
}

}  // namespace

bool try_skipping_zeros(const Job& job, Workspace& workspace) {
  if (job.rows * job.depth * job.cols < 2048 * kLanes) return false;  // not worth the sample
  const double limit = break_even_density(job);
  if (limit <= 0 || sample_density(job) >= limit) return false;
  for (Index j = 0; j < job.cols; j += kSkippingCols) {
    for (Index i = 0; i < job.rows; i += kSkippingRows) {
      const Index rows = least(kSkippingRows, job.rows - i);
      multiply_by_runs(job.part(i, j, rows, least(kSkippingCols, job.cols - j)), workspace);
    }
  }
  return true;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
