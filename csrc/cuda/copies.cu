#include "cuda/copies.h"

#include <stdexcept>
#include <utility>

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
#include "cuda/runtime.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerBlock = kThreads * kPackSize<float>;

// As many copies as one launch makes, one for each blockIdx.y. A double moves as two floats.
struct Copies {
  static constexpr int kMost = 48;
  struct {
    float *from, *to;
    Index size;
  } at[kMost];
};

__global__ void __launch_bounds__(kThreads) copy_kernel(const __grid_constant__ Copies copies) {
  await_earlier_kernels();
  const auto [from, to, size] = copies.at[blockIdx.y];
  for (Index at = blockIdx.x * kPerBlock + threadIdx.x * kPackSize<float>; at < size;
       at += gridDim.x * kPerBlock) {
    store_pack(to + at, size - at, load_pack(from + at, size - at));
  }
}

Index floats_in(const Tensor& x) { return size_of(x) * item_bytes(x.dtype) / Index(sizeof(float)); }

}  // namespace

void copy_all(const Context& context, std::span<const Tensor> arrays, const Tensor& room,
              bool back) {
  const CallerStream stream(context);
  for (Index used = 0; !arrays.empty();) {
    Copies copies{};
    unsigned count = 0;
    Index largest = 1;
    for (; count < Copies::kMost && !arrays.empty(); arrays = arrays.subspan(1)) {
      auto& copy = copies.at[count++];
      copy = {data_of<float>(arrays[0]), data_of<float>(room) + used, floats_in(arrays[0])};
      if (back) std::swap(copy.from, copy.to);
      used += copy.size;
      largest = greatest(largest, copy.size);
    }
    if (used > floats_in(room)) throw std::invalid_argument("the arrays do not match their copy");
    const Index blocks = least(ceil_div(largest, kPerBlock), 4 * stream.card.multiprocessors);
    launch(stream, copy_kernel,
           {.grid = {unsigned(blocks), count}, .block = kThreads, .overlap = true}, copies);
  }
}

}  // namespace fastnn::cuda
