// Every call into the CUDA runtime. Each is checked, and a failure is thrown.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <functional>
#include <type_traits>

#include "plan/backend.h"

namespace fastnn::cuda {

// Throws std::bad_alloc or std::runtime_error, with `action` in the message.
void check(cudaError_t error, const char* action);

struct Card {
  int capability;    // 90 for compute capability 9.0
  int compiled_for;  // __CUDA_ARCH__ / 10 in the code that runs on it, so at most `capability`
  int multiprocessors;
  std::size_t shared_bytes;  // the most that one block may use
};

// Where work goes.
struct Stream {
  cudaStream_t handle;
  Card card;
};

// Makes a device the thread's current one for as long as this lives.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device);
  CurrentDevice(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  int previous_;
  bool changed_;
};

// The caller's stream, with its device current.
struct CallerStream : private CurrentDevice, Stream {
  explicit CallerStream(const Context& context);
};

struct Launch {
  dim3 grid, block;
  std::size_t shared_bytes = 0;  // dynamic; up to Card::shared_bytes
  unsigned cluster = 1;          // blocks in a cluster, along x; up to 16, from capability 90
  bool cooperative = false;      // all blocks run at once, so they may wait for each other
  // The kernel calls await_earlier_kernels() before it touches global memory, so its launch may
  // overlap the kernel before it.
  bool overlap = false;
};

namespace detail {

// The runtime's form of a Launch. Building it lifts the kernel's limits where that is needed.
class LaunchConfig : public cudaLaunchConfig_t {
 public:
  LaunchConfig(const Stream& stream, const void* kernel, const Launch& shape);
  LaunchConfig(const LaunchConfig&) = delete;

 private:
  cudaLaunchAttribute attributes_[3];
};

Index resident_blocks(const Stream& stream, const void* kernel, const Launch& shape);

}  // namespace detail

template <class... Parameters>
void launch(const Stream& stream, void (*kernel)(Parameters...), const Launch& shape,
            const std::type_identity_t<Parameters>&... arguments) {
  const detail::LaunchConfig config(stream, reinterpret_cast<const void*>(kernel), shape);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// How many blocks of this shape the card can run at once; 0 if it cannot run one (or one cluster).
template <class... Parameters>
Index resident_blocks(const Stream& stream, void (*kernel)(Parameters...), const Launch& shape) {
  return detail::resident_blocks(stream, reinterpret_cast<const void*>(kernel), shape);
}

void fill_zero(const Stream& stream, void* memory, std::size_t bytes);

// Waits for all of the stream's work, then for the copy.
void download(const Stream& stream, void* host, const void* memory, std::size_t bytes);

// Cuts one allocation into pieces that are aligned to 256 bytes.
class Arena {
 public:
  explicit Arena(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

  template <class T>
  T* take(Index count) {
    const std::size_t start = used_;
    used_ += std::size_t(round_up(count * Index(sizeof(T)), 256));
    return memory_ ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }
  std::size_t used() const { return used_; }

 private:
  char* memory_;
  std::size_t used_ = 0;
};

// Calls `lay_out(arena)` twice: to measure, and then over one allocation of that size, whose
// contents are undefined. Returns the second result.
template <class LayOut>
auto allocate(const Context& context, LayOut&& lay_out) {
  Arena measure;
  lay_out(measure);
  Arena arena(measure.used() ? context.allocate(context.caller, measure.used()) : nullptr);
  return lay_out(arena);
}

// A point in a stream's work.
class Event {
 public:
  Event();
  Event(const Event&) = delete;
  ~Event();

  void record(const Stream& stream);
  // Blocks the host until the recorded point is reached, or not at all if there is none.
  void wait() const;

 private:
  cudaEvent_t event_;
};

// Launches that are recorded once and replayed. They are recorded on a stream of their own, since
// the legacy stream cannot be captured, and in a mode that leaves other threads free to use CUDA.
class Graph {
 public:
  // `enqueue` may only launch kernels, on the stream that it is given.
  Graph(const Card& card, const std::function<void(const Stream&)>& enqueue);
  Graph(const Graph&) = delete;
  ~Graph();

  void replay(const Stream& stream) const;

 private:
  cudaGraphExec_t graph_;
};

}  // namespace fastnn::cuda
