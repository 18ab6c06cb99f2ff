// A launch's limits, as a card enforces them.
#include <algorithm>
#include <map>
#include <utility>

#include "runtime.h"
#include "scheduler.h"

namespace emulator {
namespace {

struct Limits {
  std::size_t shared_bytes = 48 << 10;
  unsigned cluster = 8;
};

Limits& limits_of(const void* kernel) {
  static auto& limits = *new std::map<std::pair<int, const void*>, Limits>;
  return limits[{current_device, kernel}];
}

std::size_t volume(dim3 size) { return std::size_t(size.x) * size.y * size.z; }

std::string text(dim3 size) {
  return std::to_string(size.x) + "," + std::to_string(size.y) + "," + std::to_string(size.z);
}

// Registers and static shared memory are not counted.
int blocks_per_multiprocessor(const void* kernel, std::size_t threads, std::size_t shared_bytes) {
  if (threads < 1 || threads > 1024 || shared_bytes > limits_of(kernel).shared_bytes) return 0;
  return int(std::min({2048 / threads, (shared_limit() + 1024) / (shared_bytes + 1024), 32ul}));
}

std::size_t resident_blocks(const Grid& grid) {
  return settings.multiprocessors *
         blocks_per_multiprocessor(grid.kernel.address, volume(grid.threads), grid.shared_bytes);
}

Grid read(const cudaLaunchConfig_t& config, Kernel kernel) {
  Grid grid{std::move(kernel), config.gridDim, config.blockDim, config.dynamicSmemBytes};
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    const auto& [id, value] = config.attrs[i];
    if (id == cudaLaunchAttributeCooperative) {
      grid.cooperative = value.cooperative;
    } else if (id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      grid.overlaps = value.programmaticStreamSerializationAllowed;
    } else {
      require(settings.capability >= 90, cudaErrorNotSupported, "clusters need capability 9.0");
      grid.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    }
  }
  const dim3 cluster = grid.cluster;
  require(
      volume(cluster) >= 1 && volume(cluster) <= limits_of(grid.kernel.address).cluster &&
          grid.blocks.x % cluster.x + grid.blocks.y % cluster.y + grid.blocks.z % cluster.z == 0,
      cudaErrorInvalidClusterSize, "invalid cluster size");
  return grid;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel,
                   const std::vector<const void*>& pointers) {
  return entry("cudaLaunchKernelEx", [&] {
    const Grid grid = read(config, std::move(kernel));
    const std::string shape = "grid=" + text(grid.blocks) + " block=" + text(grid.threads) +
                              " shared=" + std::to_string(grid.shared_bytes);
    log(shape + " cluster=" + text(grid.cluster) + " cooperative=" + "01"[grid.cooperative]);
    require(volume(grid.blocks) >= 1 && grid.blocks.x < 1u << 31 && grid.blocks.y < 1 << 16 &&
                grid.blocks.z < 1 << 16 && volume(grid.threads) >= 1 &&
                volume(grid.threads) <= 1024 && grid.threads.z <= 64,
            cudaErrorInvalidConfiguration, "invalid configuration argument");
    require(resident_blocks(grid), cudaErrorInvalidValue, "too much dynamic shared memory");
    require(!grid.cooperative || volume(grid.blocks) <= resident_blocks(grid),
            cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch");
    for (const void* pointer : pointers) {
      require(!pointer || on_device(pointer, 0, current_device), cudaErrorInvalidValue,
              "a kernel's argument points outside this device's memory");
    }
    enqueue(config.stream, [grid, shape] {
      std::string failure = run(grid);
      if (!allocations_intact() && failure.empty()) failure = "a write outside an allocation";
      if (!failure.empty()) report_later(failure + " (" + shape + ")");
    });
  });
}

}  // namespace emulator

using namespace emulator;

extern "C" {

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return entry(__func__, [&] {
    const int version = int(settings.capability);
    *attributes = {0, int(limits_of(kernel).shared_bytes), version, version};
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return entry(__func__, [&] {
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
      require(value >= 0 && value <= shared_limit(), cudaErrorInvalidValue,
              "more shared memory than the card has");
      limits_of(kernel).shared_bytes = value;
    } else if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
      limits_of(kernel).cluster = value ? 16 : 8;
    }
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, std::size_t shared_bytes) {
  return entry(__func__,
               [&] { *blocks = blocks_per_multiprocessor(kernel, threads, shared_bytes); });
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* kernel,
                                           const cudaLaunchConfig_t* config) {
  return entry(__func__, [&] {
    const Grid grid = read(*config, {kernel});
    *clusters = int(resident_blocks(grid) / volume(grid.cluster));
  });
}

}  // extern "C"
