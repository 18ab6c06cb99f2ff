// Barriers, exchanges within a warp, and shared addresses.
#include <bit>

#include "scheduler.h"

namespace emulator {
namespace {

constexpr std::uint32_t kDynamicStart = 1024, kStaticStart = 1 << 20;

// Growing a vector calls memmove and free, which ThreadSanitizer watches.
template <class T>
void append(std::vector<T>& items, T item) {
  const Unchecked bookkeeping;
  items.push_back(item);
}

void open_if_full(Barrier& barrier, int expected) {
  if (barrier.arrived == 0 || barrier.arrived < expected) return;
  barrier.result[barrier.phase++ % 2] = std::exchange(barrier.votes, 0);
  barrier.arrived = barrier.line = 0;
  wake(barrier.waiting);
}

// Returns the phase that the thread arrived in.
unsigned arrive(Barrier& barrier) {
  release(&barrier.token[barrier.phase % 2]);
  ++barrier.arrived;
  return barrier.phase;
}

int await(Barrier& barrier, unsigned phase, int expected, const char* where) {
  if (barrier.phase == phase) {
    append(barrier.waiting, running.thread);
    open_if_full(barrier, expected);
    wait(where);
  }
  acquire(&barrier.token[phase % 2]);
  return barrier.result[phase % 2];
}

std::vector<Thread*> woken;

// Completes the exchange that `thread` waits in, if all of its live lanes are there.
void exchange_if_full(const Thread& thread) {
  Warp& warp = thread.block->warps[thread.rank / 32];
  const unsigned lanes = thread.mask & warp.live;
  if (lanes & ~warp.waiting) return;
  Thread* const* first = &thread.block->threads[thread.rank & -32];
  unsigned ballot = 0;
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    const Thread& other = *first[std::countr_zero(rest)];
    if (other.mask != thread.mask || other.call != thread.call) return;
    if (other.value) ballot |= rest & -rest;
  }
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    Thread& other = *first[std::countr_zero(rest)];
    const bool present = lanes >> other.source & 1;
    other.exchanged = {present ? first[other.source]->value : ~std::uint64_t(0), ballot};
    append(woken, &other);
  }
  warp.waiting &= ~lanes;
  if (thread.call == WarpCall::sync) ++first[std::countr_zero(lanes)]->syncs;
  wake(woken);
}

void* find_state(States& states, const detail::StateType& type) {
  for (const auto& [known, state] : states) {
    if (known == &type) return state;
  }
  const Unchecked bookkeeping;
  return states.emplace_back(&type, type.create()).second;
}

Block& block_in_cluster(int rank) {
  const auto& blocks = running.thread->block->cluster->blocks;
  if (rank < 0 || rank >= int(blocks.size())) fail("a rank outside the cluster");
  if (blocks[rank]->live == 0) fail("the shared memory of a block that has exited");
  return *blocks[rank];
}

}  // namespace

int thread_rank() { return running.thread->rank; }
void* dynamic_shared() { return running.thread->block->shared.data(); }
int cluster_size() { return int(running.thread->block->cluster->blocks.size()); }
int cluster_rank() { return running.thread->block->rank; }
void await_dependencies() { running.thread->block->awaited = true; }

int block_barrier(int line, bool predicate) {
  Block& block = *running.thread->block;
  Barrier& barrier = block.barriers[0];
  if (barrier.arrived && barrier.line != line) fail("threads wait at different __syncthreads");
  barrier.line = line;
  barrier.votes += predicate;
  return await(barrier, arrive(barrier), block.live, "__syncthreads");
}

void named_barrier(int id, int threads, bool wait) {
  if (id < 0 || id > 15 || threads < 32 || threads % 32) fail("an invalid named barrier");
  Barrier& barrier = running.thread->block->barriers[id];
  const unsigned phase = arrive(barrier);
  if (wait) return void(await(barrier, phase, threads, "a named barrier"));
  open_if_full(barrier, threads);
}

void cluster_arrive() {
  Thread& self = *running.thread;
  if (std::exchange(self.arrived_in_cluster, true)) fail("two arrivals at a cluster's barrier");
  Cluster& cluster = *self.block->cluster;
  self.cluster_phase = arrive(cluster.barrier);
  open_if_full(cluster.barrier, cluster.live);
}

void cluster_wait() {
  Thread& self = *running.thread;
  if (!std::exchange(self.arrived_in_cluster, false)) fail("a cluster wait with no arrival");
  Cluster& cluster = *self.block->cluster;
  await(cluster.barrier, self.cluster_phase, cluster.live, "a cluster's barrier");
}

void grid_barrier() {
  if (!running.grid->cooperative) fail("a grid barrier in a launch that is not cooperative");
  const int threads =
      int(gridDim.x * gridDim.y * gridDim.z * running.thread->block->threads.size());
  await(running.barrier, arrive(running.barrier), threads, "the grid's barrier");
}

void settle_after_exit(Thread& thread) {
  Block& block = *thread.block;
  Warp& warp = block.warps[thread.rank / 32];
  warp.live &= ~(1u << thread.rank % 32);
  for (int lane = 0; lane < 32 && warp.waiting >> lane; ++lane) {
    if (warp.waiting >> lane & 1) exchange_if_full(*block.threads[(thread.rank & -32) + lane]);
  }
  if (block.barriers[0].line) open_if_full(block.barriers[0], block.live);
  Barrier& barrier = block.cluster->barrier;
  if (thread.arrived_in_cluster && thread.cluster_phase == barrier.phase) --barrier.arrived;
  open_if_full(barrier, block.cluster->live);
}

Exchanged warp_exchange(WarpCall call, unsigned mask, std::uint64_t value, int source) {
  Thread& self = *running.thread;
  const unsigned bit = 1u << self.rank % 32;
  if (!(mask & bit)) fail("a lane is missing from its own mask");
  self.call = call;
  self.mask = mask;
  self.value = value;
  self.source = source;
  Warp& warp = self.block->warps[self.rank / 32];
  warp.waiting |= bit;
  // The mask's first live lane keeps the token, and moves to its other one when all have arrived.
  Thread& keeper = *self.block->threads[(self.rank & -32) + std::countr_zero(mask & warp.live)];
  const void* token = &keeper.token[keeper.syncs % 2];
  if (call == WarpCall::sync) release(token);
  exchange_if_full(self);
  wait("a warp's shuffle, vote or __syncwarp");
  if (call == WarpCall::sync) acquire(token);
  return self.exchanged;
}

bool detail::gather(int lanes, void* mine, void* all, std::size_t size) {
  Thread& self = *running.thread;
  self.payload = mine;
  self.payload_bytes = size;
  const int first = self.rank & -lanes;
  Warp& warp = self.block->warps[first / 32];
  int& gathered = lanes == 32 ? warp.gathered : warp.gathered_in_group;
  if (++gathered < lanes) {
    wait(lanes == 32 ? "a warp's instruction" : "a warpgroup's instruction");
    return false;
  }
  gathered = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    const Thread& other = *self.block->threads[first + lane];
    if (other.payload_bytes != size) fail("lanes run different instructions");
    copy_unseen(static_cast<char*>(all) + lane * size, other.payload, size);
  }
  return true;
}

void detail::scatter(int lanes, const void* all, std::size_t size) {
  Thread& self = *running.thread;
  for (int lane = 0; lane < lanes; ++lane) {
    Thread* other = self.block->threads[(self.rank & -lanes) + lane];
    copy_unseen(other->payload, static_cast<const char*>(all) + lane * size, size);
    append(woken, other);
  }
  wake(woken);
  wait("its turn");
}

void* detail::thread_state(const StateType& type) {
  return find_state(running.thread->states, type);
}

void* detail::block_state(const StateType& type, int rank) {
  return find_state(block_in_cluster(rank).states, type);
}

void* map_shared(const void* pointer, int rank) {
  const std::uint32_t address = shared_address(pointer);
  if (address >= kStaticStart) fail("only dynamic shared memory can be mapped to another block");
  return block_in_cluster(rank).shared.data() + (address - kDynamicStart);
}

std::uint32_t shared_address(const void* pointer) {
  const Guarded& shared = running.thread->block->shared;
  const auto offset = [&](const char* base) {
    return std::uintptr_t(pointer) - std::uintptr_t(base);
  };
  if (offset(shared.data()) <= shared.size()) return kDynamicStart + offset(shared.data());
  if (offset(running.statics) > running.static_bytes) fail("a pointer outside shared memory");
  return kStaticStart + std::uintptr_t(running.statics) % 1024 + offset(running.statics);
}

void* shared_pointer(std::uint32_t address) {
  const Guarded& shared = running.thread->block->shared;
  if (address - kDynamicStart < shared.size()) return shared.data() + (address - kDynamicStart);
  const std::size_t offset = address - kStaticStart - std::uintptr_t(running.statics) % 1024;
  if (offset >= running.static_bytes) fail("an address outside shared memory");
  return running.statics + offset;
}

}  // namespace emulator
