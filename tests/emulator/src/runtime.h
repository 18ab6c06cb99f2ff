// What the runtime's entry points share: settings, the log of calls, errors, and streams.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

namespace emulator {

// Python's `configured` writes these.
struct Settings {
  std::int64_t devices, multiprocessors, capability, memory, driver;
};
extern "C" Settings emulator_settings;
inline Settings& settings = emulator_settings;

extern thread_local int current_device;

// The most shared memory that a block may ask for.
int shared_limit();

struct Error {
  cudaError_t code;
  std::string message;
};

inline void require(bool condition, cudaError_t code, const char* message) {
  if (!condition) throw Error{code, message};
}

// Runs the body of an entry point: one at a time, logged under `name` unless that is null, and with
// an Error turned into its code.
cudaError_t entry(const char* name, const std::function<void()>& body);
// Adds to the running entry point's line in the log.
void log(const std::string& text);

// Work waits in its stream until the host waits for it, or is recorded if the stream is capturing.
using Work = std::function<void()>;
void enqueue(cudaStream_t stream, Work work);
// The same, for work that stays out of any capture and orders nothing else.
void enqueue_quietly(cudaStream_t stream, int device, Work work);
void synchronize(cudaStream_t stream);
void finish_all_streams();
// The next wait reports this, as a card reports a kernel's fault.
void report_later(std::string message);
// For calls that a capture on this thread forbids.
void require_no_capture();

}  // namespace emulator
