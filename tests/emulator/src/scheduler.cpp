#include "scheduler.h"

#include <link.h>

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <numeric>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

struct TlsIndex {
  unsigned long module, offset;
};
extern "C" void* __tls_get_addr(TlsIndex*);

namespace emulator {

Running running;

namespace {

// A grid in which this many rounds pass with nothing but spinning is deadlocked.
constexpr int kIdleRounds = 2000;

Fiber scheduler;
auto& pool = *new std::vector<std::unique_ptr<Thread>>;
std::string failure;
bool progressed;
std::uint64_t random_state = 0;
std::uint64_t start_token, end_token;

std::size_t random_below(std::size_t count) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (random_state >> 32) * count >> 32;
}

template <class T>
void shuffle(std::vector<T>& items) {
  for (std::size_t n = items.size(); n > 1; --n) std::swap(items[n - 1], items[random_below(n)]);
}

unsigned volume(dim3 size) { return size.x * size.y * size.z; }

uint3 unflatten(std::size_t rank, dim3 size) {
  return {unsigned(rank % size.x), unsigned(rank / size.x % size.y),
          unsigned(rank / size.x / size.y)};
}

void clear(States& states) {
  for (const auto& [type, state] : states) type->destroy(state);
  states.clear();
}

// Goes on with the block's next ready thread, or else with the scheduler.
void pass_on(Fiber& from, Block& block) {
  if (block.ready.empty()) return from.switch_to(scheduler);
  Thread* next = running.thread = block.ready.back();
  block.ready.pop_back();
  threadIdx = next->index;
  if (&next->fiber != &from) from.switch_to(next->fiber);
}

void thread_main() {
  for (Thread& self = *running.thread;;) {
    acquire(&start_token);
    running.grid->kernel.run();
    clear(self.states);
    release(&end_token);
    self.waits_at = nullptr;
    progressed = true;
    Block& block = *self.block;
    --running.live, --block.cluster->live, --block.live;
    settle_after_exit(self);
    if (block.live == 0) {
      if (running.grid->overlaps && !block.awaited) {
        fail("a launch that may overlap earlier kernels never waited for them");
      }
      if (block.cluster->live > 0) fill_with_nan(block.shared.data(), block.shared.size());
    }
    pass_on(self.fiber, block);
  }
}

// Finds the thread-local storage of the library that holds the kernel.
void find_statics(const void* kernel) {
  const auto visit = [](dl_phdr_info* library, std::size_t, void* wanted) {
    bool holds = false;
    running.static_bytes = 0;
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      const auto& segment = library->dlpi_phdr[i];
      const auto offset = std::uintptr_t(wanted) - library->dlpi_addr - segment.p_vaddr;
      holds |= segment.p_type == PT_LOAD && offset < segment.p_memsz;
      if (segment.p_type == PT_TLS) running.static_bytes = segment.p_memsz;
    }
    TlsIndex index{library->dlpi_tls_modid, 0};
    if (holds && index.module) running.statics = static_cast<char*>(__tls_get_addr(&index));
    return int(holds);
  };
  dl_iterate_phdr(visit, const_cast<void*>(kernel));
}

std::string describe_deadlock(const std::deque<Block>& blocks) {
  std::map<std::string, int> places;
  for (const Block& block : blocks) {
    for (const Thread* thread : block.threads) {
      if (thread->waits_at) ++places[thread->waits_at];
    }
  }
  std::string text = "deadlock:";
  for (const auto& [place, count] : places) {
    text += " " + std::to_string(count) + " threads wait at " + place + ";";
  }
  text.pop_back();
  return text;
}

void populate(Block& block, std::size_t first_thread) {
  const Grid& grid = *running.grid;
  const int count = block.live = volume(grid.threads);
  while (pool.size() < first_thread + count) pool.push_back(std::make_unique<Thread>(thread_main));
  block.warps.resize((count + 31) / 32);
  for (int rank = 0; rank < count; ++rank) {
    Thread& thread = *block.threads.emplace_back(pool[first_thread + rank].get());
    thread.block = &block;
    thread.index = unflatten(rank, grid.threads);
    thread.rank = rank;
    thread.waits_at = "the start";
    thread.arrived_in_cluster = false;
    block.warps[rank / 32].live |= 1u << rank % 32;
  }
  block.ready = block.threads;
  shuffle(block.ready);
  block.cluster->live += count;
  running.live += count;
}

void swap_statics(Block* from, const Block& to) {
  if (from) {
    from->statics.resize(running.static_bytes);
    copy_unseen(from->statics.data(), running.statics, running.static_bytes);
  }
  if (to.statics.empty()) return fill_with_nan(running.statics, running.static_bytes);
  copy_unseen(running.statics, to.statics.data(), running.static_bytes);
}

// Runs the blocks to their end, unless one fails.
void interleave(std::deque<Block>& blocks) {
  std::vector<Block*> order;
  for (Block& block : blocks) order.push_back(&block);
  Block* present = nullptr;
  for (int idle = 0; running.live > 0;) {
    bool ran = progressed = false;
    shuffle(order);
    for (Block* block : order) {
      shuffle(block->paused);
      block->ready.insert(block->ready.begin(), block->paused.begin(), block->paused.end());
      block->paused.clear();
      if (block->ready.empty()) continue;
      if (block != present) {
        swap_statics(present, *block);
        present = block;
      }
      blockIdx = block->index;
      pass_on(scheduler, *block);
      if (!failure.empty()) return;
      ran = true;
    }
    idle = progressed ? 0 : idle + 1;
    if (!ran || idle > kIdleRounds) return void(failure = describe_deadlock(blocks));
  }
}

// Runs these clusters at once.
void run_clusters(const std::size_t* ranks, std::size_t count, dim3 clusters_in_grid) {
  const Grid& grid = *running.grid;
  std::vector<Cluster> clusters(count);
  std::deque<Block> blocks;
  running.live = 0;
  running.barrier = {};
  for (std::size_t c = 0; c < count; ++c) {
    const uint3 outer = unflatten(ranks[c], clusters_in_grid);
    for (unsigned rank = 0; rank < volume(grid.cluster); ++rank) {
      const uint3 inner = unflatten(rank, grid.cluster);
      Block& block = blocks.emplace_back(grid.shared_bytes);
      block.index = {outer.x * grid.cluster.x + inner.x, outer.y * grid.cluster.y + inner.y,
                     outer.z * grid.cluster.z + inner.z};
      block.cluster = &clusters[c];
      block.rank = int(rank);
      clusters[c].blocks.push_back(&block);
      populate(block, running.live);
    }
  }
  release(&start_token);
  interleave(blocks);
  acquire(&end_token);
  for (Block& block : blocks) {
    clear(block.states);
    if (failure.empty() && !block.shared.intact()) failure = "a write outside shared memory";
  }
}

}  // namespace

std::string run(const Grid& grid) {
  running.grid = &grid;
  gridDim = grid.blocks;
  blockDim = grid.threads;
  scheduler.adopt();
  find_statics(grid.kernel.address);
  std::vector<char> host_statics(running.static_bytes);
  copy_unseen(host_statics.data(), running.statics, running.static_bytes);

  const dim3 clusters(grid.blocks.x / grid.cluster.x, grid.blocks.y / grid.cluster.y,
                      grid.blocks.z / grid.cluster.z);
  std::vector<std::size_t> order(volume(clusters));
  std::iota(order.begin(), order.end(), 0);
  shuffle(order);
  const std::size_t at_once = grid.cooperative ? order.size() : 1;
  for (std::size_t first = 0; first < order.size() && failure.empty(); first += at_once) {
    run_clusters(&order[first], at_once, clusters);
  }

  copy_unseen(running.statics, host_statics.data(), running.static_bytes);
  if (!failure.empty()) pool.clear();  // their stacks were left in the middle of the kernel
  return std::exchange(failure, {});
}

void seed_order(std::uint64_t seed) { random_state = seed; }

void wait(const char* where) {
  Thread& self = *running.thread;
  self.waits_at = where;
  pass_on(self.fiber, *self.block);
}

void wake(std::vector<Thread*>& threads) {
  const Unchecked bookkeeping;
  progressed = true;
  shuffle(threads);
  for (Thread* thread : threads) thread->block->ready.push_back(thread);
  threads.clear();
}

void pause() {
  {
    const Unchecked bookkeeping;
    running.thread->block->paused.push_back(running.thread);
  }
  wait("a spin loop");
}

void pause_sometimes() {
  if (random_below(8) == 0) pause();
}

void fail(const char* message) {
  {
    const Unchecked bookkeeping;
    const auto place = [](uint3 i) {
      return "(" + std::to_string(i.x) + ", " + std::to_string(i.y) + ", " + std::to_string(i.z) +
             ")";
    };
    failure = message + (", in thread " + place(threadIdx) + " of block " + place(blockIdx));
  }
  for (;;) running.thread->fiber.switch_to(scheduler);
}

}  // namespace emulator
