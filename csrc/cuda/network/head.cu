// A block takes two rows, and holds them and the whole kernel in shared memory. Its threads divide
// the inputs among them, both ways. In between, the first warp has one output in each lane.
#include "cuda/network/head.h"

#include "cuda/ops/loss.cuh"
#include "cuda/ptx.cuh"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kOutputBits = 4, kMostOutputs = 1 << kOutputBits;
constexpr int kRows = 2;
static_assert(kRows * kMostOutputs == kWarp);

template <class T>
struct Head {
  LossJob<T> loss;
  const T *x, *kernel, *bias;
  int inputs;
  T* input_delta;  // may be null
  Activation input_activation;
};

// One gap for each 32 numbers spreads the kernel's rows over the banks.
FASTNN_INLINE int spread(int position) { return position + (position >> 5); }

// Starts the block's copy of `count` numbers, which may be spread out.
template <bool kSpread = false, class V>
__device__ __forceinline__ void fetch(V* to, const V* from, int count) {
  const int first = int(threadIdx.x);
  auto address =
      std::uint32_t(__cvta_generic_to_shared(to) + (kSpread ? spread(first) : first) * sizeof(V));
#pragma unroll 8
  for (int at = first; at < count; at += kThreads) {
    ptx::copy_async<sizeof(V)>(address, from + at, sizeof(V));
    address += (kSpread ? spread(kThreads) : kThreads) * sizeof(V);
  }
}

// Gives lane i the warp's total of sums[i]. At each level a lane keeps half and trades half.
template <int kCount = kWarp, class T>
__device__ __forceinline__ T total_by_lane(T (&sums)[kWarp]) {
  if constexpr (kCount == 1) {
    return sums[0];
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = threadIdx.x & kHalf;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const T kept = upper ? sums[i + kHalf] : sums[i], traded = upper ? sums[i] : sums[i + kHalf];
      sums[i] = kept + __shfl_xor_sync(0xffffffffu, traded, kHalf);
    }
    return total_by_lane<kHalf>(sums);
  }
}

// For one warp, and a job of one or two rows.
template <class T>
__device__ __forceinline__ Score score_rows(const LossJob<T>& job, int rows) {
  using P = Pack<T, 1>;
  const int lane = threadIdx.x % kMostOutputs, row = threadIdx.x / kMostOutputs;
  const int outputs = int(job.layout.cols);
  const bool real = row < rows;
  const Share<P> share{.layout = job.layout,
                       .lane = lane,
                       .team = kMostOutputs,
                       .real = real,
                       .row = real ? row : 0,
                       .start = row * outputs + lane,
                       .packs = real && lane < outputs};
  Score mine{};
  if (job.objective.loss != Loss::cross_entropy) {
    elementwise_row<true>(job, share, mine);
  } else if (job.labels) {
    cross_entropy_row<true, Label<P>>(job, share, mine);
  } else {
    cross_entropy_row<true, Distribution<P>>(job, share, mine);
  }
  return mine;
}

template <class T>
__global__ void __launch_bounds__(kThreads) head_kernel(const __grid_constant__ Head<T> head) {
  __shared__ T of_warp[kThreads / kWarp][kWarp], predictions[kWarp], targets[kWarp], deltas[kWarp];
  __shared__ Index labels[kRows];
  const int inputs = head.inputs, outputs = int(head.loss.layout.cols);
  const Index first = Index(blockIdx.x) * kRows;
  const int rows = int(least(head.loss.layout.rows - first, kRows));
  const int lane = threadIdx.x % kWarp, row = lane / kMostOutputs, col = lane % kMostOutputs;
  const bool has_output = threadIdx.x < kWarp && row < rows && col < outputs;
  T* const x = dynamic_shared<T>();
  T* const kernel = x + kRows * inputs;

  await_earlier_kernels();
  const T bias = has_output && head.bias ? head.bias[col] : T(0);
  LossJob<T> loss = head.loss;
  if (loss.labels) fetch(labels, loss.labels + first, rows);
  if (loss.targets) fetch(targets, loss.targets + first * outputs, rows * outputs);
  // A lone last row is taken twice.
  fetch(x, head.x + first * inputs, inputs);
  fetch(x + inputs, head.x + (first + rows - 1) * inputs, inputs);
  fetch<true>(kernel, head.kernel, inputs * outputs);
  ptx::commit_copies();
  const bool failed = threadIdx.x == 0 && has_failed(loss.guard);
  ptx::await_copies<0>();
  __syncthreads();

  // Calls `use(col, weight)` along one input's row of the kernel.
  const auto for_each_weight = [&](int input, auto&& use) {
#pragma unroll
    for (int c = 0; c < kMostOutputs; ++c) {
      if (c < outputs) use(c, kernel[spread(input * outputs + c)]);
    }
  };
  T sums[kWarp] = {};
  for (int input = threadIdx.x; input < inputs; input += kThreads) {
    for_each_weight(input, [&](int c, T weight) {
      for (int r = 0; r < kRows; ++r) sums[r * kMostOutputs + c] += x[r * inputs + input] * weight;
    });
  }
  of_warp[threadIdx.x / kWarp][lane] = total_by_lane(sums);
  __syncthreads();

  Score mine{};
  if (threadIdx.x < kWarp) {
    T sum = bias;
    for (const auto& partial : of_warp) sum += partial[lane];
    with_activation(head.loss.activation, [&](auto formula) { sum = formula.value(sum); });
    if (has_output) predictions[row * outputs + col] = sum;
    __syncwarp();
    loss.predictions = loss.gradient = predictions;
    if (loss.labels) loss.labels = labels;
    if (loss.targets) loss.targets = targets;
    mine = score_rows(loss, rows);
    deltas[lane] = has_output ? predictions[row * outputs + col] : T(0);
    if (has_output) head.loss.gradient[(first + row) * outputs + col] = deltas[lane];
  }
  __syncthreads();

  for (int input = threadIdx.x; head.input_delta && input < inputs; input += kThreads) {
    T delta[kRows] = {};
    for_each_weight(input, [&](int c, T weight) {
      for (int r = 0; r < kRows; ++r) delta[r] += deltas[r * kMostOutputs + c] * weight;
    });
    with_activation(head.input_activation, [&](auto formula) {
      for (int r = 0; r < kRows; ++r) delta[r] *= formula.slope(x[r * inputs + input]);
    });
    for (int r = 0; r < kRows; ++r) {
      if (r < rows) head.input_delta[(first + r) * inputs + input] = delta[r];
    }
  }
  if (threadIdx.x < kWarp) report<true>(head.loss, mine, kWarp, failed);
}

std::size_t shared_bytes(const Tensor& kernel) {
  const Index numbers = kRows * kernel.rows + size_of(kernel) + size_of(kernel) / 32;
  return std::size_t(numbers * item_bytes(kernel.dtype));
}

}  // namespace

// Every block reads the whole kernel, which costs too much once they come in many waves.
bool suits_head(const Card& card, const Matmul& forward) {
  const Index blocks = ceil_div(forward.a.rows, kRows);
  const std::size_t bytes = shared_bytes(forward.b);
  return forward.b.cols <= kMostOutputs && bytes + 4096 <= card.shared_bytes &&
         blocks <= card.multiprocessors * least(4, Index(card.shared_bytes / bytes));
}

Index run_head(const Stream& stream, const Matmul& forward, const Scoring& scoring,
               const Matmul* back) {
  const RowLayout layout{.rows = forward.a.rows,
                         .cols = forward.b.cols,
                         .team = kMostOutputs,
                         .team_bits = kOutputBits};
  const Launch shape{.grid = unsigned(ceil_div(layout.rows, kRows)),
                     .block = kThreads,
                     .shared_bytes = shared_bytes(forward.b),
                     .overlap = true};
  with_float(forward.a.dtype, [&]<class T>(T) {
    launch(stream, head_kernel<T>, shape,
           {.loss = loss_job<T>(scoring, layout),
            .x = data_of<T>(forward.a),
            .kernel = data_of<T>(forward.b),
            .bias = static_cast<const T*>(forward.bias),
            .inputs = int(forward.b.rows),
            .input_delta = back ? data_of<T>(back->out) : nullptr,
            .input_activation = back ? back->activation : Activation::linear});
  });
  return shape.grid.x;
}

}  // namespace fastnn::cuda
