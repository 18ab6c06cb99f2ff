// Working memory that lasts for one call.
#pragma once

#include <cstddef>

#include "math/scalar.h"

namespace fastnn::cpu {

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
  struct Block;
  Block* last_;
  char *next_, *end_;
};

}  // namespace fastnn::cpu
