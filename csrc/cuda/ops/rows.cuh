// How a kernel walks the rows of a matrix.
//
// A *team* of 1 to 1,024 threads takes a row. Teams of up to a warp share a block, and a larger one
// is a whole block. Each thread takes every team-size'th pack, so that accesses coalesce. A pack is
// 16 bytes where those divide the row, and else one number. Which thread adds what depends on the
// shape alone, so results do not depend on timing or on alignment.
#pragma once

#include <initializer_list>
#include <type_traits>

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
#include "cuda/ops/reduce.cuh"
#include "cuda/runtime.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {

// Calls `use` with a Pack of the dtype that suits rows of this length.
template <class Use>
auto with_pack(DType dtype, Index length, Use&& use) {
  return with_float(dtype, [&]<class T>(T) {
    return length % kPackSize<T> == 0 ? use(Pack<T>{}) : use(Pack<T, 1>{});
  });
}

// `gradient` times the slope of `activation` at its output `y`.
template <class P>
__device__ __forceinline__ P times_slope(P gradient, Activation activation, const P& y) {
  if (activation == Activation::linear) return gradient;
  with_activation(activation, [&](auto formula) {
    for (int k = 0; k < P::kSize; ++k) gradient.at[k] *= formula.slope(y.at[k]);
  });
  return gradient;
}

struct RowLayout {
  Index rows, cols;
  int team, team_bits;  // a team's size, and its log2
  int cached;           // how many of a thread's packs a CachedRow holds in shared memory
  bool aligned;         // whether a pack may move in one access
};

struct RowLaunch {
  RowLayout layout;
  Launch launch;
};

// Enough blocks to even out the multiprocessors' loads, and few enough to add up their results.
inline Index most_row_blocks(const Card& card) { return 64 * card.multiprocessors; }

// For `matrices` that are not empty, and a kernel that holds `cached_rows` CachedRows at once.
template <class P>
RowLaunch plan_rows(const Card& card, Index rows, Index cols, int cached_rows,
                    std::initializer_list<const void*> matrices) {
  const Index packs = cols / P::kSize;
  const auto too_small = [&](Index team) {
    const bool wastes_lines = team * sizeof(P) < 128 && 4 * team < cols;
    const bool card_is_idle = rows * team < 512 * card.multiprocessors;
    // 32 numbers to a thread are enough to spread the cost of a row's sums.
    return wastes_lines || card_is_idle || 32 * team < cols;
  };
  RowLayout layout{.rows = rows, .cols = cols, .team = 1, .aligned = true};
  int& team = layout.team;
  while (team < least(packs, kLargestBlock) && too_small(team)) team = 1 << ++layout.team_bits;
  for (const void* matrix : matrices) layout.aligned &= is_aligned<P>(matrix);

  const int threads = team > kWarp ? team : 128;
  const Index bytes_per_pack = Index(threads) * sizeof(P) * cached_rows;
  const auto room = Index(card.shared_bytes) - 2048;  // the rest is for reduce()
  layout.cached = cached_rows ? int(least(ceil_div(packs, team), room / bytes_per_pack)) : 0;
  return {layout,
          {.grid = unsigned(least(ceil_div(rows, threads / team), most_row_blocks(card))),
           .block = unsigned(threads),
           .shared_bytes = std::size_t(layout.cached * bytes_per_pack),
           .overlap = true}};
}

// One thread's part of one row.
template <class P>
struct Share {
  using T = typename P::Number;
  const RowLayout& layout;
  int lane, team;
  bool real;  // a team beyond the last row has no packs, but still joins in the reductions
  Index row;
  Index start;  // where the thread's first pack is in the matrix
  int packs;

  // How many packs are the thread's, in a row of this length.
  __device__ int packs_in(Index cols) const {
    return int((cols / P::kSize - lane + team - 1) >> layout.team_bits);
  }
  // The first column of the thread's p'th pack.
  __device__ Index column(int p) const { return lane * P::kSize + Index(p) * (team * P::kSize); }
  __device__ P load(const T* matrix, int p) const {
    return P::load(matrix + start + Index(p) * (team * P::kSize), layout.aligned);
  }
  __device__ void store(T* matrix, int p, const P& pack) const {
    pack.store(matrix + start + Index(p) * (team * P::kSize), layout.aligned);
  }

  // Calls `use(p, read(p))` for each pack, with enough reads in flight to cover memory's latency.
  template <class Read, class Use>
  __device__ __forceinline__ void scan(Read&& read, Use&& use) const {
    using Loaded = decltype(read(0));
    constexpr int kInFlight = sizeof(Loaded) > 16 ? 2 : sizeof(Loaded) > 4 ? 4 : 8;
#pragma unroll 1
    for (int first = 0; first < packs; first += kInFlight) {
      Loaded loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < packs) loaded[i] = read(first + i);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= packs) break;
        use(first + i, loaded[i]);
      }
    }
  }
};

// Calls `visit(share)` for each row of the thread's team, equally often throughout the block.
template <class P, class Visit>
__device__ __forceinline__ void for_each_row(const RowLayout& layout, Visit&& visit) {
  const int team = layout.team;
  const unsigned teams = blockDim.x >> layout.team_bits;
  Share<P> share{layout, int(threadIdx.x) & (team - 1), team};
  const int packs = share.packs_in(layout.cols);
  for (Index first = blockIdx.x * teams; first < layout.rows; first += gridDim.x * teams) {
    const Index row = first + (threadIdx.x >> layout.team_bits);
    share.real = row < layout.rows;
    share.row = share.real ? row : first;
    share.start = share.row * layout.cols + share.column(0);
    share.packs = share.real ? packs : 0;
    visit(share);
  }
}

// A thread's share of a row, for several passes. It is read from memory once as far as it fits in
// shared memory: 227 KiB hold 57,344 logits. No other thread touches it, so it needs no barrier.
template <class P>
class CachedRow {
 public:
  // Makes the first pass, which calls `use(p, pack)`. `which` numbers a kernel's CachedRows.
  template <class Use>
  __device__ __forceinline__ CachedRow(const Share<P>& share, const typename P::Number* matrix,
                                       int which, Use&& use)
      : share_(share),
        matrix_(matrix),
        cache_(dynamic_shared<P>() + which * share.layout.cached * blockDim.x + threadIdx.x) {
    share.scan([&](int p) { return share.load(matrix, p); },
               [&](int p, const P& pack) {
                 if (p < share.layout.cached) cache_[p * blockDim.x] = pack;
                 use(p, pack);
               });
  }

  __device__ P operator[](int p) const {
    if (p < share_.layout.cached) return cache_[p * blockDim.x];
    return share_.load(matrix_, p);
  }

 private:
  const Share<P>& share_;
  const typename P::Number* matrix_;
  P* cache_;
};

}  // namespace fastnn::cuda
