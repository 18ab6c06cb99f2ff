#include "cpu/kernels/one_row.h"

#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// The sums of `count` terms go to `c`, which is padded.
struct RowProduct {
  const Real *a, *b;
  Index a_col, b_row;
  const Int* terms;  // their numbers, or null for the first `count`
  Index count;
  Real* c;

  FASTNN_INLINE Index term(Index n) const { return terms ? terms[n] : n; }
};

// A row whose sums all fit in registers. Its last vector may be partial.
constexpr int kRowVectors = kRegisters / 2;

template <int kVectors>
void short_row_kernel(const RowProduct& p, Part last) {
  Vec sums[kVectors];
  unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { sums[v] = 0; });
  for (Index n = 0; n < p.count; ++n) {
    const Index k = p.term(n);
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      const Real* const at = p.b + k * p.b_row + v * kLanes;
      sums[v] = fma(p.a[k * p.a_col], v + 1 < kVectors ? load(at) : last.load(at), sums[v]);
    });
  }
  Real* const c = p.c;
  unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { store(c + v * kLanes, sums[v]); });
}

void long_row_kernel(const RowProduct& p, Index cols) {
  Real* const c = p.c;
  const auto add_rows = [&]<int kCount>(Index n, std::integral_constant<int, kCount>)
                            FASTNN_LAMBDA {
                              Vec factors[kCount];
                              const Real* rows[kCount];
                              unrolled<kCount>([&](auto r) FASTNN_LAMBDA {
                                factors[r] = p.a[p.term(n + r) * p.a_col];
                                rows[r] = p.b + p.term(n + r) * p.b_row;
                              });
                              each_vector(cols, [&](Index j, auto lanes) FASTNN_LAMBDA {
                                Vec sum = n ? load(c + j) : Vec(0);
                                unrolled<kCount>([&](auto r) FASTNN_LAMBDA {
                                  sum = fma(factors[r], lanes.load(rows[r] + j), sum);
                                });
                                store(c + j, sum);
                              });
                            };
  for (Index j = 0; j < cols && p.count == 0; j += kLanes) store(c + j, 0);
  Index n = 0;
  for (; n + 8 <= p.count; n += 8) add_rows(n, std::integral_constant<int, 8>{});
  for (; n < p.count; ++n) add_rows(n, std::integral_constant<int, 1>{});
}

// The sums of the block of terms from `k`, for `cols` columns from `j`.
void multiply_row_block(const Job& job, Index k, Index j, Index cols, Real* c) {
  RowProduct p{job.a.at(0, k),
               job.b.at(k, j),
               job.a.col,
               job.b.row,
               nullptr,
               least(kSumBlock, job.depth - k),
               c};
  Int terms[kSumBlock + kLanes];
  if (job.may_skip_zeros && p.a_col == 1 && p.count > kLanes) {
    Index count = 0;
    each_vector(p.count, [&](Index i, auto lanes) FASTNN_LAMBDA {
      count += list_non_zero_lanes(lanes.load(p.a + i), i, terms + count);
    });
    p.terms = terms;
    p.count = count;
  }
  const Index vectors = ceil_div(cols, kLanes);
  if (vectors > kRowVectors) long_row_kernel(p, cols);
  unrolled<kRowVectors>([&](auto v) FASTNN_LAMBDA {
    if (vectors == v + 1) short_row_kernel<decltype(v)::value + 1>(p, {int(cols - v * kLanes)});
  });
}

void multiply_like_tiles(const Job& job, Real* scratch) {
  constexpr Index kRun = 8192 / sizeof(Real);
  Real *const sums = scratch, *const block = scratch + kRun;
  for (Index j = 0; j < job.cols; j += kRun) {
    const Index cols = least(kRun, job.cols - j);
    for (Index k = 0; k < job.depth; k += kSumBlock) {
      multiply_row_block(job, k, j, cols, k ? block : sums);
      for (Index c = 0; c < cols && k; c += kLanes)
        store(sums + c, load(block + c) + load(sums + c));
    }
    finish(job.epilogue, 0, j, sums, 0, 1, cols);
  }
}

// Dot products would first transpose B. Here a vector of columns stands for each of their lanes.
void multiply_like_dots(const Job& job, Index i, Real* out) {
  const Real* const a = job.a.at(i, 0);
  const Index b_row = job.b.row;
  each_vector(job.cols, [&](Index j, auto lanes) FASTNN_LAMBDA {
    Vec sums[kLanes];
    unrolled<kLanes>([&](auto s) FASTNN_LAMBDA { sums[s] = 0; });
    const Real* b = job.b.at(0, j);
    for (Index k = 0; k < job.depth; k += kLanes) {
      unrolled<kLanes>([&](auto s) FASTNN_LAMBDA {
        if (k + s >= job.depth) return;
        sums[s] = fma(a[k + s], lanes.load(b), sums[s]);
        b += b_row;
      });
    }
    for (int count = kLanes / 2; count; count /= 2) {
      unrolled<kLanes / 2>([&](auto s) FASTNN_LAMBDA {
        if (s < count) sums[s] = sums[2 * s] + sums[2 * s + 1];
      });
    }
    store(out + j, sums[0]);
  });
  finish(job.epilogue, i, 0, out, 0, 1, job.cols);
}

}  // namespace

bool try_one_row(const Job& job, Real* scratch) {
  if (job.b.col != 1 || job.b.jump || job.epilogue.out.jump) return false;
  if (job.method == Method::tiles) {
    if (job.rows == 1) multiply_like_tiles(job, scratch);
    return job.rows == 1;
  }
  if (job.rows > 2 || job.cols < 2 || job.a.col != 1 || job.depth > kDotDepth) return false;
  for (Index i = 0; i < job.rows; ++i) multiply_like_dots(job, i, scratch);
  return true;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
