// What the machine has, for messages. Needs no CUDA header.
#pragma once

#include <string>

namespace fastnn::cuda {

struct Versions {
  int runtime;  // that this module was built with: 13000 for CUDA 13.0
  int driver;   // the newest that the driver supports, or 0 where there is no driver
};

Versions versions();

// 0 where the driver works and finds no card. Throws where it does not work.
int card_count();

// Such as "NVIDIA H100 80GB HBM3, compute capability 9.0, 79 GiB".
std::string describe_card(int device);

}  // namespace fastnn::cuda
