#include "cuda/ops/parameters.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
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
struct Update {
  Rule rule;
  math::Coefficients<T> coefficients;
  T* weights;
  const T* gradients;
  T* slots[kMaxSlots];
  Index size;
};

template <class T>
__global__ void __launch_bounds__(kThreads) update_kernel(const Update<T> u) {
  await_earlier_kernels();
  const Index at = first_position<T>();
  const Index left = u.size - at;
  const Pack<T> gradient = load_pack(u.gradients + at, left);
  Pack<T> weight = load_pack(u.weights + at, left);
  with_rule(u.rule, [&](auto formula) {
    constexpr int kSlots = decltype(formula)::kSlots;
    Pack<T> slots[kMaxSlots];
    for (int s = 0; s < kSlots; ++s) slots[s] = load_pack(u.slots[s] + at, left);
#pragma unroll
    for (int k = 0; k < kPackSize<T>; ++k) {
      T state[kMaxSlots];
      for (int s = 0; s < kSlots; ++s) state[s] = slots[s].at[k];
      formula.apply(u.coefficients, gradient.at[k], weight.at[k], state);
      for (int s = 0; s < kSlots; ++s) slots[s].at[k] = state[s];
    }
    for (int s = 0; s < kSlots; ++s) store_pack(u.slots[s] + at, left, slots[s]);
  });
  store_pack(u.weights + at, left, weight);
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
            const Tensor& gradient, const Tensor* slots) {
  if (size_of(parameter) == 0) return;
  with_float(parameter.dtype, [&]<class T>(T) {
    Update<T> u{.rule = optimizer.rule,
                .coefficients = math::coefficients<T>(optimizer, 0),
                .weights = data_of<T>(parameter),
                .gradients = data_of<T>(gradient),
                .size = size_of(parameter)};
    for (int s = 0; s < slot_count(u.rule); ++s) u.slots[s] = data_of<T>(slots[s]);
    launch(stream, update_kernel<T>,
           {.grid = blocks_for<T>(u.size), .block = kThreads, .overlap = true}, u);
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
