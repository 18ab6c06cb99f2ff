// Runs a job either on the calling thread or cut up among its team. The results are the same.
#pragma once

#include "cpu/arena.h"
#include "cpu/kernels/product.h"
#include "cpu/threads.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The part of `total` that belongs to one of `parts`, cut at multiples of `unit`.
struct Span {
  Index first, count;

  FASTNN_INLINE Span(Index total, Index part, Index parts, Index unit = 1)
      : first(0), count(total) {
    if (parts == 1) return;
    const Index units = ceil_div(total, unit);
    first = least(total, units * part / parts * unit);
    count = least(total, units * (part + 1) / parts * unit) - first;
  }
};

// The distance to leave between memory that different threads write. A hardware prefetcher runs
// many rows past the end of a matrix, and would take the next thread's lines from it.
constexpr Index kThreadGap = (128 << 10) / sizeof(Real);

// Padded working memory.
Matrix make_matrix(Arena& arena, Index rows, Index cols);

// Scratch memory for each thread: enough for a product, or for a line of `cols`.
class Scratch {
 public:
  Scratch(Arena& arena, int threads, Index cols, bool for_products = true);
  FASTNN_INLINE Real* of(const Team& team) const { return memory_ + team.thread * size_; }

 private:
  Index size_;
  Real* memory_;
};

struct Transposition {
  const SparseRow* from;
  SparseMatrix to;
};

class Crew {
 public:
  Team& team;
  Workspace& workspace;

  FASTNN_INLINE Crew(Team& team, Workspace& workspace, bool shared = true, bool cold = true)
      : team(team), workspace(workspace), shared_(shared), cold_(cold) {}

  // For use inside a piece. `cold` says that other threads have read the memory of its results.
  FASTNN_INLINE Crew alone(bool cold = false) const { return {team, workspace, false, cold}; }

  FASTNN_INLINE bool is_shared() const { return shared_; }

  // `rider` has one row, and is run along with `job`. On a team, the two have the same columns.
  // Each thread that takes part first makes its own `transposition`, for `job.sparse_a`.
  void multiply(const Job& job, const Job* rider = nullptr,
                const Transposition* transposition = nullptr) const;

  // Half of the team takes each job, and its rider if that is not null. The second job is the
  // larger, if they differ.
  void multiply_both(const Job (&jobs)[2], const Job* const (&riders)[2] = {}) const;

  // Calls `work(first, count)` over `total` items that each take about `cycles`.
  template <class Work>
  FASTNN_INLINE void each_span(Index total, double cycles, Index unit, const Work& work) const {
    if (!shared_) return work(Index(0), total);
    const Index parts = least(pieces_for(double(total) * cycles), ceil_div(total, unit));
    team.each(parts, [&](Index part) {
      const Span span(total, part, parts, unit);
      work(span.first, span.count);
    });
  }

 private:
  Index pieces_for(double cycles) const;

  // A team works on results that are large, or that other threads have read.
  FASTNN_INLINE bool is_cold(Index size) const {
    return cold_ && (team.size > 1 || size > 1 << 16);
  }

  const bool shared_, cold_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
