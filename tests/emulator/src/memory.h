// Device memory, which starts as NaN and lies between guards.
#pragma once

#include <cstddef>

namespace emulator {

// A read just outside these bytes gives NaN, and a write there shows in intact().
class Guarded {
 public:
  Guarded(std::size_t size, std::size_t alignment);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  char* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool intact() const;

 private:
  char *allocation_, *data_;
  std::size_t size_;
};

// Whether these bytes lie within one allocation of `device`, or of any device if it is negative.
bool on_device(const void* memory, std::size_t bytes, int device = -1);
// Whether no kernel has written next to an allocation since the last call.
bool allocations_intact();

}  // namespace emulator
