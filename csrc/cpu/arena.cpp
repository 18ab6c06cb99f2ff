#include "cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace fastnn::cpu {
namespace {

constexpr std::size_t kAlignment = 128;
constexpr std::size_t kHugePage = 2 << 20;

// Small requests share a block, except under AddressSanitizer, which guards only whole blocks.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kSharedBlock = 0;
#else
constexpr std::size_t kSharedBlock = 64 << 10;
#endif

char* align(void* pointer, std::size_t alignment) {
  return static_cast<char*>(pointer) +
         (-reinterpret_cast<std::uintptr_t>(pointer) & (alignment - 1));
}

}  // namespace

struct Arena::Block {
  Block* previous;
};

Arena::Arena() : last_(nullptr), next_(nullptr), end_(nullptr) {}

Arena::~Arena() {
  while (Block* block = last_) {
    last_ = block->previous;
    std::free(block);
  }
}

void* Arena::take_bytes(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (bytes > std::size_t(end_ - next_)) {
    const std::size_t size = std::max(bytes, kSharedBlock);
    void* memory = std::malloc(sizeof(Block) + kAlignment + size);
    if (!memory) throw std::bad_alloc();
    last_ = new (memory) Block{last_};
    next_ = align(last_ + 1, kAlignment);
    end_ = next_ + size;
#ifdef MADV_HUGEPAGE
    if (size >= 2 * kHugePage) {  // far fewer page faults, where the system allows it
      char* start = align(next_, kHugePage);
      madvise(start, (end_ - start) / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }
  return (next_ += bytes) - bytes;
}

}  // namespace fastnn::cpu
