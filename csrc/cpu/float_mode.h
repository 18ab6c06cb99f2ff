// The calling thread's floating-point control register.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace fastnn::cpu {

// Sets a mode for its own lifetime.
class FloatMode {
 public:
  using Bits = std::uint64_t;

  explicit FloatMode(Bits mode) : saved_(current()) {
    if (mode != saved_) set(mode);
  }
  ~FloatMode() {
    if (current() != saved_) set(saved_);
  }
  FloatMode(const FloatMode&) = delete;

#if defined(__x86_64__)
  static constexpr Bits kFlushSubnormals = 0x8040;         // MXCSR's FTZ and DAZ
  static Bits current() { return _mm_getcsr() & ~0x3fu; }  // without the sticky exception flags
  static void set(Bits mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
  static constexpr Bits kFlushSubnormals = 1 << 24;  // FPCR's FZ
  static Bits current() {
    Bits mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(Bits mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "fastnn's CPU kernels are written for x86-64 and 64-bit Arm"
#endif

 private:
  const Bits saved_;
};

}  // namespace fastnn::cpu
