// Working memory that lasts for one call.
//
// Fresh pages cost more than a small call's arithmetic, so each calling thread keeps up to 32 MiB
// for its next call. What does not fit there is freed with the arena.
#pragma once

#include <cstddef>

#include "math/scalar.h"

namespace fastnn::cpu {

// Arenas on one thread must nest, and only the innermost may be taken from.
class Arena {
 public:
  Arena();
  ~Arena();
  Arena(const Arena&) = delete;

  // Uninitialised memory that starts a cache line and shares none. Throws std::bad_alloc.
  void* take_bytes(std::size_t bytes);

  template <class T>
  FASTNN_INLINE T* take(Index count) {
    return static_cast<T*>(take_bytes(sizeof(T) * std::size_t(count)));
  }

 private:
  struct Kept;
  struct Block;
  Kept& kept_;
  const std::size_t kept_start_;
  Block* last_;
};

}  // namespace fastnn::cpu
