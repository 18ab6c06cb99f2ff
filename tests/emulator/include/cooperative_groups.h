// The grid and the cluster of CUDA's cooperative groups.
#pragma once

#include <cuda_runtime.h>

namespace cooperative_groups {

struct grid_group {
  static void sync() { emulator::grid_barrier(); }
};

struct cluster_group {
  static void barrier_arrive() { emulator::cluster_arrive(); }
  static void barrier_wait() { emulator::cluster_wait(); }
  static void sync() {
    barrier_arrive();
    barrier_wait();
  }
  static unsigned block_rank() { return emulator::cluster_rank(); }
  static unsigned num_blocks() { return emulator::cluster_size(); }
  template <class T>
  static T* map_shared_rank(T* pointer, int rank) {
    return static_cast<T*>(emulator::map_shared(pointer, rank));
  }
};

inline grid_group this_grid() { return {}; }
inline cluster_group this_cluster() { return {}; }

}  // namespace cooperative_groups
