#include "cpu/arena.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

namespace fastnn::cpu {
namespace {

constexpr std::size_t kAlignment = 128;
constexpr std::size_t kHugePage = 2 << 20;

#ifdef __SANITIZE_ADDRESS__  // which guards only whole allocations
constexpr std::size_t kKeptBytes = 0;
#else
constexpr std::size_t kKeptBytes = 32 << 20;
#endif

struct OutOfMemory : std::bad_alloc {
  const char* what() const noexcept override {
    return "there is not enough memory for this call: use a smaller batch or model";
  }
};

void* allocate(std::size_t bytes) {
  void* memory;
  const std::size_t alignment = bytes >= 2 * kHugePage ? kHugePage : kAlignment;
  if (posix_memalign(&memory, alignment, bytes) != 0) throw OutOfMemory();
#ifdef MADV_HUGEPAGE  // fewer page faults and TLB misses, where the system allows it
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace

struct Arena::Kept {
  void* memory = nullptr;
  std::size_t used = 0;
  ~Kept() { std::free(memory); }

  static Kept& of_this_thread() {
    thread_local Kept kept;
    return kept;
  }
};

struct Arena::Block {
  Block* previous;
};

Arena::Arena() : kept_(Kept::of_this_thread()), kept_start_(kept_.used), last_(nullptr) {}

Arena::~Arena() {
  kept_.used = kept_start_;
  while (Block* block = last_) {
    last_ = block->previous;
    std::free(block);
  }
}

void* Arena::take_bytes(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) throw OutOfMemory();
  const std::size_t rounded = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (rounded < kKeptBytes - kept_.used) {
    if (!kept_.memory) kept_.memory = allocate(kKeptBytes);
    kept_.used += rounded;
    return static_cast<char*>(kept_.memory) + (kept_.used - rounded);
  }
  last_ = new (allocate(kAlignment + bytes)) Block{last_};
  return reinterpret_cast<char*>(last_) + kAlignment;
}

}  // namespace fastnn::cpu
