// Small kernels, right and wrong, with which tests/test_emulator.py examines the emulator.
#include <cooperative_groups.h>

#include <string_view>

#include "cuda/shared_memory.cuh"

namespace {

using fastnn::cuda::dynamic_shared;

__device__ int rank_in_grid() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void add(float* data, int amount) { data[rank_in_grid()] += amount; }

__global__ void log_order(float* data, int) {
  data[1 + int(atomicAdd(data, 1.f))] = rank_in_grid();
}

// Reverses each block's entries through shared memory, with or without the barrier.
__global__ void reverse(float* data, int barrier) {
  __shared__ float tile[256];
  tile[threadIdx.x] = data[rank_in_grid()];
  if (barrier) __syncthreads();
  data[rank_in_grid()] = tile[blockDim.x - 1 - threadIdx.x];
}

// Swaps neighbours through shared memory. A shuffle keeps lanes in step, but orders no memory.
__global__ void swap_in_warp(float* data, int barrier) {
  float* tile = dynamic_shared<float>();
  for (int round = 0; round < 3; ++round) {
    tile[threadIdx.x] = data[rank_in_grid()];
    barrier ? __syncwarp() : void(__shfl_xor_sync(~0u, 0, 1));
    data[rank_in_grid()] = tile[threadIdx.x ^ 1];
    __syncwarp();
  }
}

__global__ void read_fresh_shared(float* data, int) {
  __shared__ float tile[32];
  float& entry = threadIdx.x % 2 ? tile[threadIdx.x] : dynamic_shared<float>()[threadIdx.x];
  data[rank_in_grid()] = entry;
  entry = 1;
}

__global__ void write_shared(float*, int index) {
  if (threadIdx.x == 0) dynamic_shared<float>()[index] = 1;
}

__global__ void read_vector(float* data, int index) {
  data[0] = reinterpret_cast<const float4*>(data + index)->w;
}

__global__ void shuffles(float* data, int width) {
  const int lane = threadIdx.x;
  data[lane] = __shfl_sync(~0u, lane, 3, width);
  data[32 + lane] = __shfl_xor_sync(~0u, double(lane), 5, width);
  data[64 + lane] = __shfl_down_sync(~0u, float(lane), 2, width);
  data[96 + lane] = __shfl_up_sync(~0u, (long long)lane, 2, width);
  data[128 + lane] = __ballot_sync(lane < 8 ? 0xffu : ~0xffu, lane == 2 || lane == 9);
  if (lane >= 20) return;
  data[160 + lane] = __syncthreads_count(lane % 2);
  data[192 + lane] = __shfl_down_sync(~0u, float(lane), 1);
}

__global__ void reverse_warpgroup(float* data, int) {
  emulator::collective<128>(data[rank_in_grid()], [](float* lanes) {
    for (int lane = 0; lane < 64; ++lane) std::swap(lanes[lane], lanes[127 - lane]);
  });
}

// Each block takes the next block's entries, and adds its own number from static shared memory.
__global__ void rotate_grid(float* data, int) {
  __shared__ float number;
  if (threadIdx.x == 0) number = blockIdx.x;
  const float next = data[(rank_in_grid() + blockDim.x) % (gridDim.x * blockDim.x)];
  cooperative_groups::this_grid().sync();
  data[rank_in_grid()] = next + number;
}

__global__ void rotate_cluster(float* data, int last_barrier) {
  const auto cluster = cooperative_groups::this_cluster();
  float* tile = dynamic_shared<float>();
  tile[threadIdx.x] = data[rank_in_grid()];
  cluster.sync();
  const int next = (cluster.block_rank() + 1) % cluster.num_blocks();
  data[rank_in_grid()] = cluster.map_shared_rank(tile, next)[threadIdx.x];
  if (last_barrier) cluster.sync();
}

// Waits until `blocks` blocks have counted themselves.
__global__ void spin(float* data, int blocks) {
  if (threadIdx.x == 0) atomicAdd(data, 1.f);
  while (atomicAdd(data, 0.f) < blocks) __nanosleep(10);
}

__global__ void mismatch(float*, int kind) {
  if (threadIdx.x < 16) return __syncthreads();
  kind ? __syncthreads() : __syncwarp();
}

const std::pair<std::string_view, void (*)(float*, int)> kProbes[] = {
    {"add", add},
    {"log_order", log_order},
    {"reverse", reverse},
    {"swap_in_warp", swap_in_warp},
    {"read_fresh_shared", read_fresh_shared},
    {"write_shared", write_shared},
    {"read_vector", read_vector},
    {"shuffles", shuffles},
    {"reverse_warpgroup", reverse_warpgroup},
    {"rotate_grid", rotate_grid},
    {"rotate_cluster", rotate_cluster},
    {"spin", spin},
    {"mismatch", mismatch},
};

}  // namespace

extern "C" cudaError_t probe(const char* name, cudaStream_t stream, float* data, int number,
                             int blocks, int threads, int shared_bytes, int cluster,
                             int cooperative, int overlap) {
  cudaLaunchAttribute attributes[] = {
      {cudaLaunchAttributeClusterDimension, {}},
      {cudaLaunchAttributeCooperative, {cooperative}},
      {cudaLaunchAttributeProgrammaticStreamSerialization, {overlap}}};
  attributes[0].val.clusterDim = {unsigned(cluster), 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), std::size_t(shared_bytes),
                                  stream,       attributes,    3};
  for (const auto& [known, kernel] : kProbes) {
    if (known == name) return cudaLaunchKernelEx(&config, kernel, data, number);
  }
  return cudaErrorInvalidDeviceFunction;
}
