// What an emulated thread can ask of the scheduler. CUDA's intrinsics and the twin of ptx.cuh are
// written on these. Only one thread runs at a time, until it waits.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emulator {

// Abandons the launch. The next wait on its stream reports `message`.
[[noreturn]] void fail(const char* message);

// Lets other threads run. Each turn of a spin loop must call this.
void pause();
// The same, now and then: for a load that may or may not be part of a spin loop.
void pause_sometimes();

// The thread's position in its block, with x running fastest.
int thread_rank();

// A barrier of the block's live threads, which must all come from the same source line. Returns
// how many of them passed true.
int block_barrier(int line, bool predicate);
// PTX's bar.sync, or bar.arrive where `wait` is false.
void named_barrier(int id, int threads, bool wait = true);
void cluster_arrive();
void cluster_wait();
void grid_barrier();

void* dynamic_shared();
int cluster_size();
int cluster_rank();
// The same place in the dynamic shared memory of another block of the cluster.
void* map_shared(const void* pointer, int rank);

// Addresses in the shared window. Dynamic shared memory starts at a multiple of 1,024.
std::uint32_t shared_address(const void* pointer);
void* shared_pointer(std::uint32_t address);

// Tells the scheduler that this thread has waited for earlier kernels.
void await_dependencies();

struct Exchanged {
  std::uint64_t value;  // the source lane's, or all ones (NaN) if that lane takes no part
  unsigned ballot;      // the lanes whose value is not zero
};
enum class WarpCall { sync, shuffle, vote };
// Waits for the live lanes of `mask`. Only WarpCall::sync orders memory.
Exchanged warp_exchange(WarpCall call, unsigned mask, std::uint64_t value, int source);

// For ThreadSanitizer: what precedes a release happens before what follows a later acquire of the
// same token, and accesses go unchecked while an Unchecked lives.
void release(const void* token);
void acquire(const void* token);
struct Unchecked {
  Unchecked();
  Unchecked(const Unchecked&) = delete;
  ~Unchecked();
};

namespace detail {

// The last lane to arrive gets true, with every lane's `size` bytes copied to `all`. It then calls
// scatter, which copies them back and lets the others go on.
bool gather(int lanes, void* mine, void* all, std::size_t size);
void scatter(int lanes, const void* all, std::size_t size);

struct StateType {
  void* (*create)();
  void (*destroy)(void*);
};
template <class T>
inline constexpr StateType kStateType{[]() -> void* { return new T(); },
                                      [](void* state) { delete static_cast<T*>(state); }};
void* thread_state(const StateType& type);
void* block_state(const StateType& type, int rank);

}  // namespace detail

// An instruction of a whole warp (32 lanes) or warpgroup (128). Once all have arrived, one of them
// calls `run(T* lanes)`, and each lane gets its own entry back. T is trivially copyable.
template <int kLanes, class T, class Run>
void collective(T& mine, Run&& run) {
  static_assert(kLanes == 32 || kLanes == 128);
  alignas(T) unsigned char all[kLanes * sizeof(T)];
  if (!detail::gather(kLanes, &mine, all, sizeof(T))) return;
  run(reinterpret_cast<T*>(all));
  detail::scatter(kLanes, all, sizeof(T));
}

// A T that is made on first use, and lasts as long as the thread or the block. `rank` names another
// block of the cluster.
template <class T>
T& thread_state() {
  return *static_cast<T*>(detail::thread_state(detail::kStateType<T>));
}
template <class T>
T& block_state(int rank = cluster_rank()) {
  return *static_cast<T*>(detail::block_state(detail::kStateType<T>, rank));
}

}  // namespace emulator
