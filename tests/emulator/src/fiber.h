// Stacks that take turns on one operating-system thread, with the sanitizers told of each switch.
//
// The emulator's own sources are never instrumented, so its bookkeeping is no race.
#pragma once

#include <cstddef>

namespace emulator {

class Fiber {
 public:
  // Stands for the stack of whichever thread calls adopt().
  Fiber() = default;
  // `entry` starts at the first switch to this fiber, and never returns.
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  ~Fiber();

  void adopt();
  // This fiber must be the running one. Returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  static void start();
  void arrived(void* fake_stack);

  void* stack_pointer_ = nullptr;
  void* mapping_ = nullptr;
  void (*entry_)() = nullptr;
  const void* bottom_ = nullptr;
  std::size_t size_ = 0;
  void* sanitizer_ = nullptr;
};

// Unlike memcpy and memset, these are hidden from the sanitizers.
void copy_unseen(void* to, const void* from, std::size_t bytes);
void fill_with_nan(void* memory, std::size_t bytes);

// Makes AddressSanitizer report any access to these bytes, or allow it again.
void forbid(const void* memory, std::size_t bytes);
void allow(const void* memory, std::size_t bytes);

}  // namespace emulator
