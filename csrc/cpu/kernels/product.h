// A matrix product on one thread: blocking for the caches, packing, and the epilogue.
#pragma once

#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/lookahead.h"
#include "cpu/kernels/sparse.h"

namespace fastnn::cpu::FASTNN_BUILD {

// An entry's rounding depends on the method and the depth alone, so a product may be cut into
// parts in any way.
enum class Method { tiles, dots };

// Whether so few columns fill so few lanes that dot products are faster.
bool is_narrow(Index cols, Index depth);

// For this many rows or fewer, dot products are faster than transposing B.
constexpr Index kFewRows = 8;

// The epilogue is applied to a @ b, where `a` is rows x depth and `b` is depth x cols.
struct Job {
  Matrix a, b;  // `a` has no jumps
  Index rows, cols, depth;
  Method method;
  Epilogue epilogue;
  const SparseRow* sparse_a = nullptr;  // takes the place of `a` where it is present
  double density = 1;                   // of `sparse_a`, roughly
  bool may_skip_zeros = false;          // those of `a`, although zero times infinity is NaN

  // `j` starts a strip, if there are jumps.
  Job part(Index i, Index j, Index rows, Index cols) const;

  // A rough time on one core.
  double cycles() const;
};

// The job whose one row is the column sums of `x`. `epilogue()` makes its epilogue in place, as
// copying one that was just written stalls.
template <class MakeEpilogue>
FASTNN_INLINE Job column_sums_job(const Matrix& x, Index rows, Index cols,
                                  const MakeEpilogue& epilogue) {
  static Real one = 1;
  return {{&one, 0, 0}, x, 1, cols, rows, Method::tiles, epilogue()};
}

// The numbers of scratch memory that `multiply` may touch.
extern const Index kProductScratch;

// What one thread works with.
struct Workspace {
  FASTNN_INLINE explicit Workspace(Real* scratch) : scratch(scratch) {}

  Real* const scratch;  // aligned
  Lookahead lookahead;
  bool output_is_cold = false;  // whether it is worth prefetching
};

void multiply(const Job& job, Workspace& workspace);

}  // namespace fastnn::cpu::FASTNN_BUILD
