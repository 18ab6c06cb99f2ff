// A merge sort with a thread for each key, which finds its place by a binary search of the
// neighbouring run. A block merges in shared memory, and each later doubling is one launch.
#include "cuda/ops/sort.h"

#include <utility>

#include "cuda/kernel.cuh"

namespace fastnn::cuda {
namespace {

constexpr int kBlockKeys = 1024, kMergeThreads = 256;

// Moves one of `count` keys, which lie in sorted runs of a power of two, into runs twice as long.
__device__ __forceinline__ void merge_key(const Index* from, Index* to, Index count, Index run,
                                          Index position) {
  if (position >= count) return;
  const Index key = from[position], other = least((position & -run) ^ run, count);
  to[(position & ~run) + count_below(from + other, least(run, count - other), key)] = key;
}

__global__ void __launch_bounds__(kBlockKeys) block_kernel(Index* keys, Index count) {
  __shared__ Index halves[2][kBlockKeys];
  await_earlier_kernels();
  const Index first = Index(blockIdx.x) * kBlockKeys, held = least(count - first, kBlockKeys);
  const Index mine = threadIdx.x;
  int half = 0;
  if (mine < held) halves[half][mine] = keys[first + mine];
  for (Index run = 1; run < held; run *= 2, half ^= 1) {
    __syncthreads();
    merge_key(halves[half], halves[half ^ 1], held, run, mine);
  }
  __syncthreads();
  if (mine < held) keys[first + mine] = halves[half][mine];
}

__global__ void __launch_bounds__(kMergeThreads)
    merge_kernel(const Index* from, Index* to, Index count, Index run) {
  await_earlier_kernels();
  merge_key(from, to, count, run, Index(blockIdx.x) * kMergeThreads + threadIdx.x);
}

}  // namespace

const Index* sort(const Stream& stream, Index* keys, Index* spare, Index count) {
  const auto shape = [&](Index threads) {
    return Launch{
        .grid = unsigned(ceil_div(count, threads)), .block = unsigned(threads), .overlap = true};
  };
  launch(stream, block_kernel, shape(least(round_up(count, 32), kBlockKeys)), keys, count);
  for (Index run = kBlockKeys; run < count; run *= 2) {
    launch(stream, merge_kernel, shape(kMergeThreads), keys, spare, count, run);
    std::swap(keys, spare);
  }
  return keys;
}

}  // namespace fastnn::cuda
