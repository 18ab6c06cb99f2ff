// How a kernel walks the rows of a matrix.
//
// A *team* of 1 to 1,024 threads takes a row. Teams of up to a warp share a block, and a larger one
// is a whole block. Each thread takes every team-size'th pack, so that accesses coalesce. Which
// thread adds what depends on the shape alone, so results do not depend on timing or alignment.
#pragma once

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
#include "cuda/runtime.h"

namespace fastnn::cuda {

constexpr int kWarp = 32;
constexpr int kMaxTeam = 1024;

struct RowLayout {
  Index rows, cols;
  int team_bits;  // log2 of a team's size
  int step;       // between the numbers of a pack: 1, or the team's size if rows cannot be aligned
  int packs;      // for each thread, in one row
  int cached;     // how many of those a CachedRow holds in shared memory
};

struct RowLaunch {
  RowLayout layout;
  Launch launch;
};

// Enough blocks to even out the multiprocessors' loads, and few enough to add up their results.
inline Index most_row_blocks(const Card& card) { return 64 * card.multiprocessors; }

// For a matrix that is not empty, and a kernel that holds `cached_rows` CachedRows at once.
template <class T>
RowLaunch plan_rows(const Card& card, Index rows, Index cols, int cached_rows) {
  // Eight packs to a thread spread the cost of a row's sums. A team grows beyond that until it
  // covers a 128-byte line, and while the card has threads to spare.
  const Index packs = ceil_div(cols, kPackSize<T>);
  int team_bits = 0, team = 1;
  while (team < kMaxTeam && team < packs &&
         (team < 8 || 8 * team < packs || rows * team < 512 * card.multiprocessors)) {
    team = 1 << ++team_bits;
  }
  const int threads = team > kWarp ? team : 128;
  // The reductions' static shared memory takes less than 2 KiB.
  const Index level_bytes = Index(threads) * sizeof(Pack<T>) * cached_rows;
  const Index room = cached_rows ? Index(card.shared_bytes - 2048) / level_bytes : 0;
  RowLayout layout{rows, cols, team_bits, cols % kPackSize<T> ? team : 1};
  layout.packs = int(ceil_div(packs, team));
  layout.cached = int(least(layout.packs, room));
  const Index blocks = least(ceil_div(rows, threads / team), most_row_blocks(card));
  return {layout,
          {.grid = unsigned(blocks),
           .block = unsigned(threads),
           .shared_bytes = std::size_t(layout.cached * level_bytes),
           .overlap = true}};
}

struct Add {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return a + b;
  }
};

// Passes over NaN, which reaches a row's results through its sum.
struct Larger {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return fmax(a, b);
  }
};

struct Smaller {
  __device__ Index operator()(Index a, Index b) const { return least(a, b); }
};

// Combines `value` over each run of `size` threads, which is a power of two and either at most a
// warp or the whole block. All of the block's threads call this, and all get the result.
template <class V, class Combine>
__device__ __forceinline__ V reduce(V value, int size, Combine combine) {
  const auto in_warp = [&](int lanes) {
    for (int apart = lanes / 2; apart > 0; apart /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffu, value, apart));
    }
  };
  in_warp(size < kWarp ? size : kWarp);
  if (size > kWarp) {
    __shared__ V of_warp[kMaxTeam / kWarp];
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = of_warp[threadIdx.x & (size / kWarp - 1)];
    __syncthreads();
    in_warp(size / kWarp);
  }
  return value;
}

// One thread's part of one row.
template <class T>
struct Share {
  Index row;
  Index cols;  // 0 for a team beyond the last row, which still joins in the reductions
  int lane, team, step, packs;

  // The column of number k of the thread's p'th pack.
  __device__ Index column(int p, int k = 0) const {
    return Index(p) * (team * kPackSize<T>)+(step == 1 ? lane * kPackSize<T> : lane) + k * step;
  }
  // How many numbers of that pack are inside the row.
  __device__ int count(int p) const {
    const Index left = cols - column(p);
    if (left > (kPackSize<T> - 1) * step) return kPackSize<T>;
    int inside = 0;
    for (int k = 0; k < kPackSize<T> - 1; ++k) inside += left > k * step;
    return inside;
  }
  // `start` is the row's first number.
  __device__ Pack<T> load(const T* start, int p, T filler = T(0)) const {
    return load_pack(start + column(p), step, count(p), filler);
  }
  __device__ void store(T* start, int p, const Pack<T>& pack) const {
    store_pack(start + column(p), step, count(p), pack);
  }
  // Whether this thread speaks for the row.
  __device__ bool leads() const { return lane == 0 && cols > 0; }
};

// Calls `visit(share)` for each row of the thread's team, equally often throughout the block.
template <class T, class Visit>
__device__ __forceinline__ void for_each_row(const RowLayout& layout, Visit&& visit) {
  const int team = 1 << layout.team_bits;
  const Index teams = blockDim.x >> layout.team_bits;
  for (Index first = blockIdx.x * teams; first < layout.rows; first += gridDim.x * teams) {
    const Index row = first + (threadIdx.x >> layout.team_bits);
    const bool real = row < layout.rows;
    visit(Share<T>{real ? row : first, real ? layout.cols : 0, int(threadIdx.x) & (team - 1), team,
                   layout.step, layout.packs});
  }
}

// How many packs a thread loads before it uses one, to cover memory's latency.
constexpr int kLoadsInFlight = 4;

// A thread's share of a row, for several passes. It is read from memory once as far as it fits in
// shared memory: 227 KiB hold 57,344 logits. No other thread touches it, so it needs no barrier.
template <class T>
class CachedRow {
 public:
  // `which` numbers the CachedRows that the kernel holds at once.
  __device__ CachedRow(const RowLayout& layout, const Share<T>& share, const T* matrix, T filler,
                       int which = 0)
      : share_(share),
        start_(matrix + share.row * layout.cols),
        filler_(filler),
        cached_(layout.cached),
        cache_(dynamic_shared<Pack<T>>() + which * layout.cached * blockDim.x + threadIdx.x) {
    int p = 0;
    for (; p + kLoadsInFlight <= cached_; p += kLoadsInFlight) {
      Pack<T> packs[kLoadsInFlight];
#pragma unroll
      for (int u = 0; u < kLoadsInFlight; ++u) packs[u] = share.load(start_, p + u, filler);
#pragma unroll
      for (int u = 0; u < kLoadsInFlight; ++u) cache_[(p + u) * blockDim.x] = packs[u];
    }
    for (; p < cached_; ++p) cache_[p * blockDim.x] = share.load(start_, p, filler);
  }

  __device__ Pack<T> operator[](int p) const {
    return p < cached_ ? cache_[p * blockDim.x] : share_.load(start_, p, filler_);
  }

 private:
  const Share<T>& share_;
  const T* start_;
  T filler_;
  int cached_;
  Pack<T>* cache_;
};

// The row's sum of `term(p)`, a pack. Long rows keep their accuracy in a double.
template <class T, class Term>
__device__ __forceinline__ T row_sum(const Share<T>& share, Term&& term) {
  double total = 0;
  for (int p = 0; p < share.packs; ++p) {
    const Pack<T> pack = term(p);
    T sum = pack.at[0];
    for (int k = 1; k < kPackSize<T>; ++k) sum += pack.at[k];
    total += sum;
  }
  return reduce(T(total), share.team, Add{});
}

// The row's largest number, where `read(p)` gives a pack that is filled up with minus infinity.
template <class T, class Read>
__device__ __forceinline__ T row_largest(const Share<T>& share, Read&& read) {
  T largest = -T(INFINITY);
  for (int p = 0; p < share.packs; ++p) {
    const Pack<T> pack = read(p);
    for (const T value : pack.at) largest = Larger{}(largest, value);
  }
  return reduce(largest, share.team, Larger{});
}

// The first column that holds `wanted`, or the row's length if none does.
template <class T, class Read>
__device__ __forceinline__ Index row_find(const Share<T>& share, Read&& read, T wanted) {
  Index first = share.cols;
  for (int p = 0; p < share.packs; ++p) {
    const Pack<T> pack = read(p);
#pragma unroll
    for (int k = 0; k < kPackSize<T>; ++k) {
      if (pack.at[k] == wanted) first = least(first, share.column(p, k));
    }
  }
  return reduce(first, share.team, Smaller{});
}

// A row of logits, with what softmax needs to know of it.
template <class T>
struct Logits {
  CachedRow<T> values;
  T largest;
  T total;  // of exp(logit - largest)

  __device__ Logits(const RowLayout& layout, const Share<T>& share, const T* matrix)
      : values(layout, share, matrix, -T(INFINITY)),
        largest(row_largest(share, [&](int p) { return values[p]; })),
        total(row_sum(share, [&](int p) { return scaled_exp(values[p], 1); })) {}

  // With a scale of 1 / total, these are probabilities.
  __device__ Pack<T> scaled_exp(Pack<T> logits, T scale) const {
    for (T& value : logits.at) value = math::exp(value - largest) * scale;
    return logits;
  }
};

}  // namespace fastnn::cuda
