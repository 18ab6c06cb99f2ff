// Runs a grid, with a fiber for each thread.
//
// Blocks run in a seeded order: one at a time, a cluster at a time, or all at once if the launch is
// cooperative. The threads woken last run first, so one warp gets as far ahead of the others as its
// barriers allow, which is when a missing one shows.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "fiber.h"
#include "memory.h"

namespace emulator {

struct Grid {
  Kernel kernel;
  dim3 blocks, threads;
  std::size_t shared_bytes;
  dim3 cluster;
  bool cooperative, overlaps;
};

// Returns why the grid failed, or nothing.
std::string run(const Grid& grid);
void seed_order(std::uint64_t seed);

// The rest is shared by the scheduler and the calls that threads wait in.

struct Thread;
struct Block;

using States = std::vector<std::pair<const detail::StateType*, void*>>;

struct Barrier {
  int arrived = 0;
  unsigned phase = 0;
  int line = 0, votes = 0;
  std::vector<Thread*> waiting;
  // A thread may arrive for the next phase before the slowest has left this one.
  int result[2] = {};
  std::uint64_t token[2] = {};
};

struct Warp {
  unsigned live = 0, waiting = 0;
  int gathered = 0, gathered_in_group = 0;
};

struct Thread {
  explicit Thread(void (*entry)()) : fiber(entry) {}

  Fiber fiber;
  Block* block;
  uint3 index;
  int rank;
  const char* waits_at;  // null once it has exited
  unsigned cluster_phase;
  bool arrived_in_cluster;
  States states;
  // Its part in an exchange within the warp.
  WarpCall call;
  unsigned mask;
  int source;
  std::uint64_t value;
  Exchanged exchanged;
  std::uint64_t token[2];
  unsigned syncs = 0;
  void* payload;
  std::size_t payload_bytes;
};

struct Cluster {
  std::vector<Block*> blocks;
  Barrier barrier;
  int live = 0;
};

struct Block {
  explicit Block(std::size_t shared_bytes) : shared(shared_bytes, 1024) {}

  uint3 index;
  Cluster* cluster;
  int rank;  // in the cluster
  std::vector<Thread*> threads, ready, paused;
  std::vector<Warp> warps;
  int live;
  bool awaited = false;
  Barrier barriers[16];
  Guarded shared;
  std::vector<char> statics;  // its static shared memory, while another block runs
  States states;
};

struct Running {
  const Grid* grid;
  Thread* thread;
  Barrier barrier;
  int live;
  char* statics;  // the kernel's library's thread-local storage
  std::size_t static_bytes;
};
extern Running running;

// Suspends the running thread until it is woken.
void wait(const char* where);
// Moves `threads` to their blocks' ready lists, in a seeded order.
void wake(std::vector<Thread*>& threads);
// Opens whatever was waiting only for the thread that has just exited.
void settle_after_exit(Thread& thread);

}  // namespace emulator
