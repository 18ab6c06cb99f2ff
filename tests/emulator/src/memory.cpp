#include "memory.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <new>

#include "fiber.h"
#include "runtime.h"

namespace emulator {
namespace {

constexpr std::size_t kGuardBytes = 64;

// NaN at every width, yet not the NaN of fresh memory, so that copying that here shows too.
const auto kGuard = [] {
  std::string guard;
  while (guard.size() < kGuardBytes) guard += "\xfa\xff";
  return guard;
}();

struct Allocation {
  Allocation(std::size_t size, int device) : bytes(size, 256), device(device) {}
  Guarded bytes;
  int device;
};

auto& allocations = *new std::map<const char*, std::unique_ptr<Allocation>>;
auto& used = *new std::map<int, std::size_t>;

void* allocate(std::size_t size) {
  const auto fits = [&] { return used[current_device] + size <= std::size_t(settings.memory); };
  if (!fits()) finish_all_streams();
  require(fits(), cudaErrorMemoryAllocation, "out of memory");
  used[current_device] += size;
  auto allocation = std::make_unique<Allocation>(size, current_device);
  char* data = allocation->bytes.data();
  allocations[data] = std::move(allocation);
  return data;
}

void deallocate(const void* memory) {
  const auto found = allocations.find(static_cast<const char*>(memory));
  require(found != allocations.end(), cudaErrorInvalidValue, "not an allocation");
  const Allocation& allocation = *found->second;
  used[allocation.device] -= allocation.bytes.size();
  fill_with_nan(allocation.bytes.data(), allocation.bytes.size());
  allocations.erase(found);
}

void write_guards(const Guarded& memory) {
  copy_unseen(memory.data() - kGuardBytes, kGuard.data(), kGuardBytes);
  copy_unseen(memory.data() + memory.size(), kGuard.data(), kGuardBytes);
}

// Host memory is pageable, so the host's side of a copy is done before the call returns.
void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  log("bytes=" + std::to_string(bytes));
  if (bytes == 0) return;
  const bool to_device = on_device(to, bytes), from_device = on_device(from, bytes);
  require(kind == cudaMemcpyDefault || kind == to_device + 2 * from_device, cudaErrorInvalidValue,
          "a copy's pointers or size do not match its direction");
  if (from_device) {
    enqueue(stream, [=] { std::memmove(to, from, bytes); });
    if (!to_device) synchronize(stream);
  } else {
    const std::string staged(static_cast<const char*>(from), bytes);
    enqueue(stream, [=] { std::memcpy(to, staged.data(), bytes); });
  }
}

}  // namespace

Guarded::Guarded(std::size_t size, std::size_t alignment) : size_(size) {
  void* allocation;
  if (posix_memalign(&allocation, alignment, alignment + size + kGuardBytes)) {
    throw std::bad_alloc();
  }
  allocation_ = static_cast<char*>(allocation);
  data_ = allocation_ + alignment;
  std::memset(allocation_, 0xff, alignment + size);
  write_guards(*this);
  forbid(allocation_, alignment);
  forbid(data_ + size, kGuardBytes);
}

Guarded::~Guarded() { std::free(allocation_); }

bool Guarded::intact() const {
  char difference = 0;
  for (std::size_t i = 0; i < kGuardBytes; ++i) {
    difference |= ((data_ - kGuardBytes)[i] ^ kGuard[i]) | (data_[size_ + i] ^ kGuard[i]);
  }
  return difference == 0;
}

bool on_device(const void* memory, std::size_t bytes, int device) {
  const char* start = static_cast<const char*>(memory);
  const auto after = allocations.upper_bound(start);
  if (after == allocations.begin()) return false;
  const Allocation& allocation = *std::prev(after)->second;
  return std::size_t(start - allocation.bytes.data()) + bytes <= allocation.bytes.size() &&
         (device < 0 || device == allocation.device);
}

bool allocations_intact() {
  bool intact = true;
  for (const auto& [start, allocation] : allocations) {
    if (allocation->bytes.intact()) continue;
    intact = false;
    write_guards(allocation->bytes);
  }
  return intact;
}

}  // namespace emulator

using namespace emulator;

extern "C" {

// A pool like CuPy's: it works during a capture, and memory that is given back stays valid for the
// work that its stream already holds, and for no other.
cudaError_t emulator_pool_take(void** memory, std::size_t bytes) {
  return entry(nullptr, [&] { *memory = allocate(bytes); });
}

cudaError_t emulator_pool_give_back(void* memory, int device, cudaStream_t stream) {
  return entry(nullptr, [&] { enqueue_quietly(stream, device, [=] { deallocate(memory); }); });
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return entry(__func__, [&] {
    require_no_capture();
    *memory = allocate(bytes);
  });
}

cudaError_t cudaFree(void* memory) {
  return entry(__func__, [&] {
    require_no_capture();
    finish_all_streams();
    if (memory) deallocate(memory);
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return entry(__func__, [&] {
    finish_all_streams();
    *total = settings.memory;
    *free = *total - std::min(*total, used[current_device]);
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return entry(__func__, [&] {
    if (bytes == 0) return;
    require(on_device(memory, bytes), cudaErrorInvalidValue, "a fill outside device memory");
    enqueue(stream, [=] { std::memset(memory, value, bytes); });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return entry(__func__, [&] { copy(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return entry(__func__, [&] { copy(to, from, bytes, kind, nullptr); });
}

}  // extern "C"
