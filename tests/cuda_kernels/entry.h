// What the entry points that Python calls have in common.
#pragma once

#include <exception>
#include <string>

#include "cuda/runtime.h"

// Calls `use(stream)` on the first card. Returns the message of what it throws, or null.
template <class Use>
const char* on_stream(void* handle, Use&& use) {
  static std::string message;
  try {
    use(fastnn::cuda::CallerStream({.device = 0, .stream = handle}));
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}
