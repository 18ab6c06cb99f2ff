#include "cpu/kernels/shallow.h"

#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Does the strip of kVectors vectors from `j`, a row at a time.
template <int kVectors, class Formula>
FASTNN_INLINE void update_strip(const Job& job, const Update<Formula>& update, Index j) {
  const Matrix a = job.a, b = job.b, out = job.epilogue.out;
  const Index rows = job.rows, depth = job.depth, left = out.at(0, j) - out.data;
  for (Index i = 0; i < rows; ++i) {
    Vec sums[kVectors];
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { sums[v] = 0; });
    const Real *factor = a.data + i * a.row, *terms = b.data + j;
    Index remaining = depth;
    do {
      unrolled<kVectors>(
          [&](auto v) FASTNN_LAMBDA { sums[v] = fma(*factor, load(terms + v * kLanes), sums[v]); });
      factor += a.col;
      terms += b.row;
    } while (--remaining);
    unrolled<kVectors>(
        [&](auto v) FASTNN_LAMBDA { update(left + i * out.row + v * kLanes, sums[v], Whole{}); });
  }
}

template <class Formula>
__attribute__((noinline)) void shallow_kernel(const Job& job) {
  const Update<Formula> update(job.epilogue, 0, 0);
  for (Index j = 0; j < job.cols; j += kStrip) {
    const Index vectors = least(kTileVectors, ceil_div(job.cols - j, kLanes));
    unrolled<kTileVectors>([&](auto v) FASTNN_LAMBDA {
      if (vectors == v + 1) update_strip<decltype(v)::value + 1>(job, update, j);
    });
  }
}

}  // namespace

bool try_shallow_update(const Job& job) {
  // A narrow row has too few sums to cover an FMA's latency.
  const Index deepest = job.rows == 1 ? kSumBlock : job.cols > kStrip / 2 ? 12 : 4;
  if (job.epilogue.kind != Finish::update || job.depth > deepest || !job.epilogue.out.padded ||
      !job.b.padded || job.b.col != 1 || job.b.jump) {
    return false;
  }
  with_rule(job.epilogue.rule,
            [&]<class Formula>(Formula) FASTNN_LAMBDA { shallow_kernel<Formula>(job); });
  return true;
}

}  // namespace fastnn::cpu::FASTNN_BUILD
