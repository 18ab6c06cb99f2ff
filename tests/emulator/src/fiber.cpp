#include "fiber.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>
#include <sys/mman.h>

#include <cstdint>
#include <new>

#include "emulator/device.h"

// Pushes the registers that a call must keep, stores the stack pointer in `from`, and pops the same
// from `to`. swapcontext would add a system call.
extern "C" void emulator_switch(void** from, void* to);

#if defined(__x86_64__)
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 11;
asm(R"(
  .pushsection .text
  .balign 4
emulator_switch:
  stp x19, x20, [sp, -160]!; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
  ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]; ldp x19, x20, [sp], 160
  mov x16, x30
  mov x30, xzr
  br x16
  .popsection)");
#else
#error "The emulator switches stacks on x86-64 and AArch64 only."
#endif

extern "C" {
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
}

namespace emulator {
namespace {

#ifdef EMULATOR_SANITIZE_address
constexpr bool kAddress = true;
#else
constexpr bool kAddress = false;
#endif
#ifdef EMULATOR_SANITIZE_thread
constexpr bool kThread = true;
#else
constexpr bool kThread = false;
#endif

constexpr std::size_t kGuardBytes = 64 << 10, kStackBytes = 256 << 10;

Fiber *leaving, *entering;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), size_(kStackBytes) {
  mapping_ = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping_ == MAP_FAILED || mprotect(mapping_, kGuardBytes, PROT_NONE)) throw std::bad_alloc();
  char* bottom = static_cast<char*>(mapping_) + kGuardBytes;
  bottom_ = bottom;
  // Stacks whose tops all shared their low address bits would fight over the same cache sets.
  static unsigned made = 0;
  void** frame = reinterpret_cast<void**>(bottom + kStackBytes - made++ % 127 * 448) - kFrameWords;
  frame[kReturnWord] = reinterpret_cast<void*>(start);
  stack_pointer_ = frame;
  if constexpr (kThread) sanitizer_ = __tsan_create_fiber(0);
}

Fiber::~Fiber() {
  if (!mapping_) return;
  if constexpr (kThread) {
    // A synchronizing switch back orders whatever an abandoned fiber did before what follows.
    void* current = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(sanitizer_, __tsan_switch_to_fiber_no_sync);
    __tsan_switch_to_fiber(current, 0);
    __tsan_destroy_fiber(sanitizer_);
  }
  allow(bottom_, size_);
  munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::adopt() {
  if constexpr (kThread) sanitizer_ = __tsan_get_current_fiber();
}

void Fiber::switch_to(Fiber& next) {
  leaving = this;
  entering = &next;
  void* fake_stack = nullptr;
  if constexpr (kAddress) __sanitizer_start_switch_fiber(&fake_stack, next.bottom_, next.size_);
  if constexpr (kThread) __tsan_switch_to_fiber(next.sanitizer_, __tsan_switch_to_fiber_no_sync);
  emulator_switch(&stack_pointer_, next.stack_pointer_);
  arrived(fake_stack);
}

void Fiber::start() {
  entering->arrived(nullptr);
  entering->entry_();
}

void Fiber::arrived(void* fake_stack) {
  if constexpr (kAddress) {
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->bottom_, &leaving->size_);
  }
}

void copy_unseen(void* to, const void* from, std::size_t bytes) {
  if constexpr (!kAddress && !kThread) return void(__builtin_memcpy(to, from, bytes));
  for (std::size_t i = 0; i < bytes; ++i) {
    static_cast<volatile char*>(to)[i] = static_cast<const char*>(from)[i];
  }
}

void fill_with_nan(void* memory, std::size_t bytes) {
  if constexpr (!kAddress && !kThread) return void(__builtin_memset(memory, 0xff, bytes));
  for (std::size_t i = 0; i < bytes; ++i) static_cast<volatile unsigned char*>(memory)[i] = 0xff;
}

void forbid(const void* memory, std::size_t bytes) {
  if constexpr (kAddress) __asan_poison_memory_region(memory, bytes);
}

void allow(const void* memory, std::size_t bytes) {
  if constexpr (kAddress) __asan_unpoison_memory_region(memory, bytes);
}

void release(const void* token) {
  if constexpr (kThread) __tsan_release(const_cast<void*>(token));
}

void acquire(const void* token) {
  if constexpr (kThread) __tsan_acquire(const_cast<void*>(token));
}

// ThreadSanitizer has one switch for reads and writes alike.
Unchecked::Unchecked() {
  if constexpr (kThread) AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
}

Unchecked::~Unchecked() {
  if constexpr (kThread) AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
}

}  // namespace emulator
