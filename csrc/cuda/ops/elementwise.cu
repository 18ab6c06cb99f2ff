#include "cuda/ops/elementwise.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;
// Each thread loads this many packs of each input before it uses one, to cover memory's latency.
constexpr int kPacks = 2;
template <class T>
constexpr int kPerBlock = kThreads * kPacks * kPackSize<T>;

// Curves have kernels of their own, since they need more registers than the rest.
template <bool kCurves, class Use>
__device__ __forceinline__ void with_formula(Activation activation, Use&& use) {
  if constexpr (kCurves) {
    with_any_activation(activation, use);
  } else {
    with_activation(activation, use);
  }
}

// An operation turns a pack of x into the result, given the same pack of a second input (if it has
// one) and the position of the pack's first number.
template <class T, bool kCurves>
struct Value {
  static constexpr bool kBinary = false;
  Activation activation;
  T scale, offset;

  __device__ void operator()(Pack<T>& x, const Pack<T>&, Index) const {
    with_formula<kCurves>(activation, [&](auto formula) {
      for (T& value : x.at) value = formula.value(value * scale + offset);
    });
  }
};

template <class T, bool kCurves>
struct Slope {
  static constexpr bool kBinary = true;
  Activation activation;
  bool from_input;
  T scale;

  __device__ void operator()(Pack<T>& x, const Pack<T>& gradient, Index) const {
    with_formula<kCurves>(activation, [&](auto formula) {
#pragma unroll
      for (int k = 0; k < kPackSize<T>; ++k) {
        T slope = x.at[k];
        if constexpr (kCurves) {
          slope = math::slope_at(formula, slope);
        } else {
          slope = formula.slope(from_input ? formula.value(slope) : slope);
        }
        x.at[k] = gradient.at[k] * scale * slope;
      }
    });
  }
};

template <class T>
struct Bias {
  static constexpr bool kBinary = false;
  const T* bias;
  Index cols;

  __device__ void operator()(Pack<T>& x, const Pack<T>&, Index position) const {
    Index col = position % cols;
    if (cols - col >= kPackSize<T>) {
      const Pack<T> row = load_pack(bias + col, kPackSize<T>);
#pragma unroll
      for (int k = 0; k < kPackSize<T>; ++k) x.at[k] += row.at[k];
      return;
    }
    for (T& value : x.at) {
      value += bias[col];
      if (++col == cols) col = 0;
    }
  }
};

template <class T, class Operation>
__global__ void __launch_bounds__(kThreads)
    transform_kernel(Operation operation, const T* x, const T* second, T* out, Index size) {
  await_earlier_kernels();
  const Index first = Index(blockIdx.x) * kPerBlock<T> + threadIdx.x * kPackSize<T>;
  const auto position = [&](int p) { return first + p * kThreads * kPackSize<T>; };
  Pack<T> values[kPacks], seconds[kPacks] = {};
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    values[p] = load_pack(x + position(p), size - position(p));
    if (Operation::kBinary) seconds[p] = load_pack(second + position(p), size - position(p));
  }
#pragma unroll
  for (int p = 0; p < kPacks; ++p) operation(values[p], seconds[p], position(p));
#pragma unroll
  for (int p = 0; p < kPacks; ++p) store_pack(out + position(p), size - position(p), values[p]);
}

template <class T, class Operation>
void transform(const Stream& stream, const Operation& operation, const Tensor& x,
               const Tensor& second, const Tensor& out) {
  const Index size = size_of(out);
  if (size == 0) return;
  launch(stream, transform_kernel<T, Operation>,
         {.grid = unsigned(ceil_div(size, kPerBlock<T>)), .block = kThreads, .overlap = true},
         operation, data_of<T>(x), data_of<T>(second), data_of<T>(out), size);
}

}  // namespace

void activate(const Stream& stream, Activation activation, const Tensor& x, double scale,
              double offset, const Tensor& out) {
  with_float(out.dtype, [&]<class T>(T) {
    if (is_curve(activation)) {
      return transform<T>(stream, Value<T, true>{activation, T(scale), T(offset)}, x, {}, out);
    }
    transform<T>(stream, Value<T, false>{activation, T(scale), T(offset)}, x, {}, out);
  });
}

void activation_gradient(const Stream& stream, Activation activation, const Tensor& x,
                         const Tensor& gradient, const Tensor& out) {
  with_float(out.dtype, [&]<class T>(T) {
    if (is_curve(activation)) {
      return transform<T>(stream, Slope<T, true>{activation, true, 1}, x, gradient, out);
    }
    transform<T>(stream, Slope<T, false>{activation, true, 1}, x, gradient, out);
  });
}

void apply_slope(const Stream& stream, Activation activation, const Tensor& y,
                 const Tensor& gradient, double scale, const Tensor& out) {
  with_float(out.dtype, [&]<class T>(T) {
    transform<T>(stream, Slope<T, false>{activation, false, T(scale)}, y, gradient, out);
  });
}

void add_bias(const Stream& stream, const Tensor& x, const Tensor& bias, const Tensor& out) {
  with_float(out.dtype, [&]<class T>(T) {
    transform<T>(stream, Bias<T>{data_of<T>(bias), size_of(bias)}, x, {}, out);
  });
}

}  // namespace fastnn::cuda
