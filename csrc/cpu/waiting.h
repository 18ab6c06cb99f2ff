// Waiting for another thread without starving it, or anyone else, when cores are shared.
#pragma once

#include <chrono>
#include <thread>

namespace fastnn::cpu {

using Clock = std::chrono::steady_clock;

// Returns whether `ready()` came true. A pause takes 10 to 40 nanoseconds.
template <class Ready>
bool spin(const Ready& ready, int pauses = 24) {
  for (int i = 0; i < pauses; ++i) {
    if (ready()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }
  return false;
}

// Spins for ten microseconds, then offers the core to others until `limit` has passed.
template <class Ready>
bool wait_awake(const Ready& ready, std::chrono::microseconds limit) {
  if (spin(ready)) return true;
  const auto start = Clock::now();
  while (!spin(ready)) {
    const auto waited = Clock::now() - start;
    if (waited > limit) return false;
    if (waited > std::chrono::microseconds(10)) std::this_thread::yield();
  }
  return true;
}

template <class Ready>
void wait_until(const Ready& ready) {
  if (wait_awake(ready, std::chrono::milliseconds(1))) return;
  while (!ready()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

}  // namespace fastnn::cpu
