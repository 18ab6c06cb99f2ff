// Errors, the log of calls, and the cards.
#include "runtime.h"

#include <cstdio>
#include <deque>
#include <utility>

#include "scheduler.h"

namespace emulator {

extern "C" {
Settings emulator_settings{2, 4, 90, 1 << 30, CUDART_VERSION};
}
thread_local int current_device = 0;

namespace {

constexpr std::size_t kLoggedCalls = 1 << 16;

std::mutex lock;
auto& calls = *new std::deque<std::string>;
bool logging;
thread_local cudaError_t last_error = cudaSuccess;
thread_local Error latest{cudaSuccess, "no error"};

void require_device(int device) {
  require(settings.driver, cudaErrorInsufficientDriver,
          "CUDA driver version is insufficient for CUDA runtime version");
  require(settings.devices, cudaErrorNoDevice, "no CUDA-capable device is detected");
  require(device >= 0 && device < settings.devices, cudaErrorInvalidDevice,
          "invalid device ordinal");
}

}  // namespace

cudaError_t entry(const char* name, const std::function<void()>& body) {
  const std::lock_guard one_at_a_time(lock);
  if ((logging = name)) {
    if (calls.size() == kLoggedCalls) calls.pop_front();
    calls.emplace_back(name);
  }
  try {
    body();
    return cudaSuccess;
  } catch (const Error& error) {
    latest = error;
    return last_error = error.code;
  }
}

void log(const std::string& text) {
  if (logging) calls.back() += " " + text;
}

int shared_limit() {
  const auto capability = settings.capability;
  return (capability == 90 ? 227 : capability == 80 ? 163 : capability > 80 ? 99 : 64) << 10;
}

}  // namespace emulator

using namespace emulator;

extern "C" {

// Takes the log, a line for each call.
const char* emulator_take_calls() {
  thread_local std::string text;
  entry(nullptr, [] {
    text.clear();
    for (const std::string& call : std::exchange(calls, {})) text += call + "\n";
  });
  return text.c_str();
}

void emulator_seed(std::uint64_t seed) {
  entry(nullptr, [&] { seed_order(seed); });
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) {
  thread_local std::string name;
  return (name = "cudaError" + std::to_string(error)).c_str();
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == latest.code ? latest.message.c_str() : cudaGetErrorName(error);
}

cudaError_t cudaDriverGetVersion(int* version) {
  return entry(__func__, [&] { *version = int(settings.driver); });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return entry(__func__, [&] { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return entry(__func__, [&] {
    require_device(0);
    *count = int(settings.devices);
  });
}

cudaError_t cudaGetDevice(int* device) {
  return entry(__func__, [&] {
    require_device(0);
    *device = current_device;
  });
}

cudaError_t cudaSetDevice(int device) {
  return entry(__func__, [&] {
    log("device=" + std::to_string(device));
    require_device(device);
    current_device = device;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return entry(__func__, [&] {
    require_device(device);
    switch (attribute) {
      case cudaDevAttrMultiProcessorCount:
        return void(*value = int(settings.multiprocessors));
      case cudaDevAttrComputeCapabilityMajor:
        return void(*value = int(settings.capability / 10));
      case cudaDevAttrComputeCapabilityMinor:
        return void(*value = int(settings.capability % 10));
      case cudaDevAttrCooperativeLaunch:
        return void(*value = 1);
      case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        return void(*value = shared_limit());
    }
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return entry(__func__, [&] {
    require_device(device);
    *properties = {"Emulated GPU",
                   std::size_t(settings.memory),
                   std::size_t(shared_limit()),
                   int(settings.capability / 10),
                   int(settings.capability % 10),
                   int(settings.multiprocessors)};
  });
}

}  // extern "C"
