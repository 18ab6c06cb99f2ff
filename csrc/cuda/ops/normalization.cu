#include "cuda/ops/normalization.h"

#include "cuda/ops/rows.cuh"

namespace fastnn::cuda {
namespace {

template <class T>
struct Matrices {
  RowLayout layout;
  const T *x, *gradient;
  T* out;
};

// The entries of `row` that belong to the columns of a thread's p'th pack.
template <class P, class T>
__device__ __forceinline__ P columns_of(const Share<P>& share, const T* row, int p) {
  return P::load(row + share.column(p), is_aligned<P>(row));
}

// An operation does one thread's share of one row. It holds kCachedRows CachedRows.
struct Normalize {
  static constexpr int kCachedRows = 0;
  Transform transform;
  const void* table;
  int* bad_features;

  template <class P, class T>
  __device__ __forceinline__ void operator()(const Matrices<T>& m, const Share<P>& share) const {
#pragma unroll 1
    for (int p = 0; p < share.packs; ++p) {
      const auto entries = [&](int row) {
        return columns_of(share, static_cast<const T*>(table) + row * m.layout.cols, p);
      };
      const P x = share.load(m.x, p), scale = entries(1), chosen = entries(2);
      P y = m.gradient ? share.load(m.gradient, p) : entries(0);
      for (int k = 0; k < P::kSize; ++k) {
        y.at[k] =
            m.gradient
                ? y.at[k] * math::normalized_slope(transform, x.at[k], scale.at[k], chosen.at[k])
                : math::normalized(transform, x.at[k], y.at[k], scale.at[k], chosen.at[k]);
      }
      if (!m.gradient && !y.is_finite()) atomicMax(bad_features, 1);
      share.store(m.out, p, y);
    }
  }
};

struct ScaleColumns {
  static constexpr int kCachedRows = 0;
  const void *scales, *offsets;

  template <class P, class T>
  __device__ __forceinline__ void operator()(const Matrices<T>& m, const Share<P>& share) const {
    const auto read = [&](int p) { return share.load(m.x, p); };
    share.scan(read, [&](int p, P x) {
      const P scale = columns_of(share, static_cast<const T*>(scales), p);
      const P offset = offsets ? columns_of(share, static_cast<const T*>(offsets), p) : P{};
      for (int k = 0; k < P::kSize; ++k) x.at[k] = x.at[k] * scale.at[k] + offset.at[k];
      share.store(m.out, p, x);
    });
  }
};

// The mean over a row, from each thread's part of the sum.
template <class P>
__device__ __forceinline__ typename P::Number row_mean(const Share<P>& share, double part) {
  return typename P::Number(reduce(part, share.team, Add{}) / double(share.layout.cols));
}

// A row with its mean and deviation. The second comes from a pass of its own, so that a large mean
// does not swamp it.
template <class P>
struct Standardized {
  using T = typename P::Number;
  double sum = 0;
  CachedRow<P> inputs;
  T mean, inverse;

  __device__ __forceinline__ Standardized(const Share<P>& share, const T* x, double epsilon)
      : inputs(share, x, 0,
               [&](int, const P& pack) {
                 for (const T value : pack.at) sum += value;
               }),
        mean(row_mean(share, sum)) {
    double squares = 0;
#pragma unroll 1
    for (int p = 0; p < share.packs; ++p) {
      P pack = inputs[p];
      for (T& value : pack.at) value = (value - mean) * (value - mean);
      squares += pack.combined(Add{});
    }
    inverse = math::inverse_deviation(row_mean(share, squares), T(epsilon));
  }

  __device__ P operator[](int p) const {
    P pack = inputs[p];
    for (T& value : pack.at) value = (value - mean) * inverse;
    return pack;
  }
};

struct Standardize {
  static constexpr int kCachedRows = 1;
  double epsilon;

  template <class P, class T>
  __device__ __forceinline__ void operator()(const Matrices<T>& m, const Share<P>& share) const {
    const Standardized<P> row(share, m.x, epsilon);
    for (int p = 0; p < share.packs; ++p) share.store(m.out, p, row[p]);
  }
};

struct StandardizeSlope {
  static constexpr int kCachedRows = 2;
  double epsilon;
  Activation activation;

  template <class P, class T>
  __device__ __forceinline__ void operator()(const Matrices<T>& m, const Share<P>& share) const {
    const Standardized<P> row(share, m.x, epsilon);
    double sum = 0, weighted_sum = 0;
    const CachedRow<P> gradients(share, m.gradient, 1, [&](int p, const P& gradient) {
      P terms = row[p];
      for (int k = 0; k < P::kSize; ++k) terms.at[k] *= gradient.at[k];
      sum += gradient.combined(Add{});
      weighted_sum += terms.combined(Add{});
    });
    const T mean = row_mean(share, sum), weighted_mean = row_mean(share, weighted_sum);
#pragma unroll 1
    for (int p = 0; p < share.packs; ++p) {
      const P y = row[p];
      P g = gradients[p];
      for (int k = 0; k < P::kSize; ++k) {
        g.at[k] = math::standardized_gradient(y.at[k], g.at[k], mean, weighted_mean, row.inverse);
      }
      share.store(m.out, p, times_slope(g, activation, row.inputs[p]));
    }
  }
};

template <class P, class Operation>
__global__ void __launch_bounds__(kLargestBlock)
    row_kernel(const __grid_constant__ Matrices<typename P::Number> matrices, Operation operation) {
  await_earlier_kernels();
  for_each_row<P>(matrices.layout, [&](const Share<P>& share) { operation(matrices, share); });
}

template <class Operation>
void run(const Stream& stream, const Operation& operation, const Tensor& x, const Tensor& gradient,
         const Tensor& out) {
  with_pack(x.dtype, x.cols, [&]<class P>(P) {
    using T = typename P::Number;
    const RowLaunch rows = plan_rows<P>(stream.card, x.rows, x.cols, Operation::kCachedRows,
                                        {x.data, gradient.data, out.data});
    launch(stream, row_kernel<P, Operation>, rows.launch,
           {rows.layout, data_of<T>(x), data_of<T>(gradient), data_of<T>(out)}, operation);
  });
}

}  // namespace

void normalize(const Stream& stream, const Stage& stage, const Tensor& x, const Tensor& gradient,
               const Tensor& out, int* bad_features) {
  run(stream, Normalize{stage.transform, stage.table.data, bad_features}, x, gradient, out);
}

void scale_columns(const Stream& stream, const Tensor& x, const void* scales, const void* offsets,
                   const Tensor& out) {
  run(stream, ScaleColumns{scales, offsets}, x, {}, out);
}

void standardize(const Stream& stream, double epsilon, const Tensor& x, const Tensor& out) {
  run(stream, Standardize{epsilon}, x, {}, out);
}

void standardize_slope(const Stream& stream, double epsilon, Activation activation, const Tensor& x,
                       const Tensor& gradient, const Tensor& out) {
  run(stream, StandardizeSlope{epsilon, activation}, x, gradient, out);
}

}  // namespace fastnn::cuda
