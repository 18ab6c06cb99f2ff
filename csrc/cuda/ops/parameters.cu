#include "cuda/ops/parameters.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/update.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
unsigned blocks_for(Index size) {
  return unsigned(ceil_div(size, kThreads * kPackSize<T>));
}

template <class T>
__device__ __forceinline__ Index first_position() {
  return (Index(blockIdx.x) * kThreads + threadIdx.x) * kPackSize<T>;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    update_kernel(Rule rule, math::Coefficients<T> coefficients, math::Adjustment<T> adjustment,
                  const Parameter parameter) {
  await_earlier_kernels();
  update_pack(rule, coefficients, adjustment, parameter, first_position<T>());
}

// As many arrays as one launch scans, one for each blockIdx.y.
template <class T>
struct Arrays {
  static constexpr int kMost = 16;
  const T* data[kMost];
  Index size[kMost];
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    scan_kernel(const __grid_constant__ Arrays<T> arrays, int* found) {
  await_earlier_kernels();
  const Index size = arrays.size[blockIdx.y];
  bool finite = true;
  for (Index at = first_position<T>(); at < size; at += gridDim.x * kThreads * kPackSize<T>) {
    finite &= load_pack(arrays.data[blockIdx.y] + at, size - at).is_finite();
  }
  if (!finite) atomicMax(found, 1);
}

}  // namespace

void update(const Stream& stream, const Optimizer& optimizer, const Tensor& parameter,
            const Tensor& gradient, double scale, const Tensor* slots) {
  if (size_of(parameter) == 0) return;
  Parameter arrays{parameter.data, gradient.data, {}, size_of(parameter)};
  for (int s = 0; s < slot_count(optimizer.rule); ++s) arrays.slots[s] = slots[s].data;
  with_float(parameter.dtype, [&]<class T>(T) {
    launch(stream, update_kernel<T>,
           {.grid = blocks_for<T>(arrays.size), .block = kThreads, .overlap = true}, optimizer.rule,
           math::coefficients<T>(optimizer, 0), math::Adjustment<T>({}, 1, scale), arrays);
  });
}

void find_non_finite_parameters(const Stream& stream, const Plan& plan, int* found) {
  with_float(plan.dtype, [&]<class T>(T) {
    for (int first = 0; first < plan.parameter_count; first += Arrays<T>::kMost) {
      const auto count = unsigned(least(plan.parameter_count - first, Arrays<T>::kMost));
      Arrays<T> arrays{};
      Index largest = 0;
      for (unsigned a = 0; a < count; ++a) {
        arrays.data[a] = data_of<T>(plan.parameters[first + a]);
        arrays.size[a] = size_of(plan.parameters[first + a]);
        largest = greatest(largest, arrays.size[a]);
      }
      const auto blocks = unsigned(least(blocks_for<T>(largest), 4 * stream.card.multiprocessors));
      launch(stream, scan_kernel<T>, {.grid = {blocks, count}, .block = kThreads, .overlap = true},
             arrays, found);
    }
  });
}

}  // namespace fastnn::cuda
