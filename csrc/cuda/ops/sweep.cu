// Each parameter has a run of blocks, whose length depends on its size and the card alone.
#include "cuda/ops/sweep.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/reduce.cuh"
#include "cuda/ops/update.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;

// As many parameters as one launch takes.
struct Sweep {
  static constexpr int kMost = 16;
  Parameter parameters[kMost];
  unsigned starts[kMost + 1];  // of each one's blocks
  Index earlier_blocks;        // in the launches before this one
};

Index blocks_for(const Card& card, DType dtype, const Parameter& parameter) {
  const Index packs = ceil_div(parameter.size * item_bytes(dtype), 16);
  return least(ceil_div(packs, kThreads), 8 * card.multiprocessors);
}

// Launches `kernel(sweep, arguments...)` until it has covered all parameters.
template <class Kernel, class... Arguments>
Index sweep(const Stream& stream, DType dtype, const Parameters& parameters, Kernel kernel,
            const Arguments&... arguments) {
  Index blocks = 0;
  for (auto next = parameters.begin(); next != parameters.end();) {
    Sweep part{.earlier_blocks = blocks};
    int count = 0;
    for (; count < Sweep::kMost && next != parameters.end(); ++count, ++next) {
      part.parameters[count] = *next;
      part.starts[count + 1] = part.starts[count] + unsigned(blocks_for(stream.card, dtype, *next));
    }
    launch(stream, kernel, {.grid = part.starts[count], .block = kThreads, .overlap = true}, part,
           arguments...);
    blocks += part.starts[count];
  }
  return blocks;
}

// A block's part of its parameter.
template <class T>
struct Stretch {
  Parameter parameter;
  Index first, stride;

  __device__ __forceinline__ explicit Stretch(const Sweep& sweep) {
    int which = 0;
    while (blockIdx.x >= sweep.starts[which + 1]) ++which;
    parameter = sweep.parameters[which];
    first = (Index(blockIdx.x - sweep.starts[which]) * kThreads + threadIdx.x) * kPackSize<T>;
    stride = Index(sweep.starts[which + 1] - sweep.starts[which]) * kThreads * kPackSize<T>;
  }

  // Calls `visit` with the position of each of the thread's packs.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit&& visit) const {
#pragma unroll 1
    for (Index at = first; at < parameter.size; at += stride) visit(at);
  }

  __device__ Pack<T> weights(Index at) const {
    return pack_of<T>(parameter, parameter.weights, at);
  }

  // With the penalty's.
  __device__ Pack<T> gradient(Index at, double penalty_factor) const {
    const Pack<T> stored = pack_of<T>(parameter, parameter.gradient, at);
    if (!parameter.penalty) return stored;
    return adjusted({parameter.penalty, penalty_factor, 1}, stored, weights(at));
  }
};

__device__ __forceinline__ double penalty_factor(const Measurement& into) {
  return into.penalty_factor ? *into.penalty_factor : 1;
}

__device__ __forceinline__ void require_finite(const Measurement& into, double value) {
  if (into.skip && value - value != 0) atomicMax(into.skip, 1);
}

// Squares are taken in double, where those of large floats do not overflow.
template <class T>
__global__ void __launch_bounds__(kThreads)
    penalty_kernel(const __grid_constant__ Sweep sweep, Measurement into) {
  await_earlier_kernels();
  const Stretch<T> mine(sweep);
  double magnitudes = 0, squares = 0;
  mine.for_each([&](Index at) {
    const Pack<T> weights = mine.weights(at);
    for (const double weight : weights.at) {
      magnitudes += math::magnitude(weight);
      squares += weight * weight;
    }
  });
  const double part = math::penalty_value(mine.parameter.penalty, magnitudes, squares);
  const double value = reduce(part, kThreads, Add{}) * penalty_factor(into);
  if (threadIdx.x != 0) return;
  into.scores[sweep.earlier_blocks + blockIdx.x] = {.penalty = value * double(into.rows)};
  require_finite(into, value);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    squares_kernel(const __grid_constant__ Sweep sweep, Measurement into, double* partial) {
  await_earlier_kernels();
  const Stretch<T> mine(sweep);
  const double factor = penalty_factor(into);
  double squares = 0;
  mine.for_each([&](Index at) {
    const Pack<T> gradient = mine.gradient(at, factor);
    for (const double entry : gradient.at) squares += entry * entry;
  });
  squares = reduce(squares, kThreads, Add{});
  if (threadIdx.x == 0) partial[sweep.earlier_blocks + blockIdx.x] = squares;
}

__global__ void __launch_bounds__(kThreads)
    norm_kernel(Measurement into, const double* partial, Index count, double limit, double* scale) {
  await_earlier_kernels();
  double squares = 0;
#pragma unroll 4
  for (Index p = threadIdx.x; p < count; p += kThreads) squares += partial[p];
  const double norm = math::sqrt(reduce(squares, kThreads, Add{}));
  if (threadIdx.x != 0) return;
  *into.scores = {.gradient_norm = norm * double(into.rows)};
  *scale = math::clipping_scale(norm, limit);
  require_finite(into, norm);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    penalty_gradient_kernel(const __grid_constant__ Sweep sweep) {
  await_earlier_kernels();
  const Stretch<T> mine(sweep);
  T* const out = static_cast<T*>(mine.parameter.gradient);
  mine.for_each(
      [&](Index at) { store_pack(out + at, mine.parameter.size - at, mine.gradient(at, 1)); });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    step_kernel(const __grid_constant__ Sweep sweep, Rule rule, const StepState<T>* state,
                const double* scale) {
  await_earlier_kernels();
  const StepState<T> step = *state;
  if (step.skip) return;
  const Stretch<T> mine(sweep);
  const math::Adjustment<T> adjustment(mine.parameter.penalty, step.coefficients.penalty,
                                       scale ? *scale : 1);
  mine.for_each(
      [&](Index at) { update_pack(rule, step.coefficients, adjustment, mine.parameter, at); });
}

}  // namespace

Index sweep_blocks(const Card& card, DType dtype, const Parameters& parameters) {
  Index blocks = 0;
  for (const Parameter& parameter : parameters) blocks += blocks_for(card, dtype, parameter);
  return blocks;
}

Index score_penalties(const Stream& stream, DType dtype, const Parameters& parameters,
                      const Measurement& into) {
  return with_float(
      dtype, [&]<class T>(T) { return sweep(stream, dtype, parameters, penalty_kernel<T>, into); });
}

void measure_norm(const Stream& stream, DType dtype, const Parameters& parameters,
                  const Measurement& into, double limit, double* partial, double* scale) {
  const Index count = with_float(dtype, [&]<class T>(T) {
    return sweep(stream, dtype, parameters, squares_kernel<T>, into, partial);
  });
  launch(stream, norm_kernel, {.grid = 1, .block = kThreads, .overlap = true}, into, partial, count,
         limit, scale);
}

void add_penalty_gradients(const Stream& stream, DType dtype, const Parameters& parameters) {
  with_float(dtype,
             [&]<class T>(T) { sweep(stream, dtype, parameters, penalty_gradient_kernel<T>); });
}

void update_all(const Stream& stream, DType dtype, const Parameters& parameters, Rule rule,
                const void* step, const double* scale) {
  with_float(dtype, [&]<class T>(T) {
    sweep(stream, dtype, parameters, step_kernel<T>, rule, static_cast<const StepState<T>*>(step),
          scale);
  });
}

}  // namespace fastnn::cuda
