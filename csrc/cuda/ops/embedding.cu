// The kernel's gradient adds up the deltas of each id's *uses*, in the order of the batch. Sorting
// the uses by id brings them together. The sorted list is then cut into *spans* of one length, so
// that a common id is shared among many threads, and a last launch joins the spans' sums.
#include "cuda/ops/embedding.h"

#include "cuda/kernel.cuh"
#include "cuda/ops/pack.cuh"
#include "cuda/ops/reduce.cuh"
#include "cuda/ops/sort.h"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
struct Lookup {
  const T* x;
  const Index *starts, *is_id;
  Index rows, inputs, outputs, vocabulary, units;
  int team_bits;  // the log2 of how many threads share the units of one id

  explicit Lookup(const Embedding& e)
      : x(data_of<T>(e.inputs)),
        starts(data_of<Index>(e.table)),
        is_id(starts + e.inputs.cols),
        rows(e.inputs.rows),
        inputs(e.inputs.cols),
        outputs(e.outputs),
        vocabulary(e.kernel.rows),
        units(e.kernel.cols),
        team_bits(0) {
    while ((1 << team_bits) < least(units, kWarp)) ++team_bits;
  }

  // The row of the kernel that `value` picks, or `vocabulary` for none.
  __device__ Index id(T value) const {
    const bool in_range = value >= 0 && double(value) < double(vocabulary);
    return in_range && T(Index(value)) == value ? Index(value) : vocabulary;
  }
};

Launch threads_for(Index count) {
  return {.grid = unsigned(ceil_div(count, kThreads)), .block = kThreads, .overlap = true};
}

__device__ __forceinline__ Index thread_number() {
  return Index(blockIdx.x) * kThreads + threadIdx.x;
}

// Calls `visit(unit)` for the thread's share of the units.
template <class T, class Visit>
__device__ __forceinline__ void for_each_unit(const Lookup<T>& lookup, Visit&& visit) {
  const int team = 1 << lookup.team_bits;
  for (Index unit = threadIdx.x & (team - 1); unit < lookup.units; unit += team) visit(unit);
}

// A team takes one input of one row.
template <class T>
__global__ void __launch_bounds__(kThreads)
    embed_kernel(const Lookup<T> lookup, const T* kernel, T* out, int* bad_features) {
  await_earlier_kernels();
  const Index entry = thread_number() >> lookup.team_bits;
  const Index row = entry / lookup.inputs, col = entry - row * lookup.inputs;
  if (row >= lookup.rows) return;
  const T value = lookup.x[entry];
  T* const to = out + row * lookup.outputs + lookup.starts[col];
  const bool leads = (threadIdx.x & ((1 << lookup.team_bits) - 1)) == 0;
  if (!lookup.is_id[col]) {
    if (leads) *to = value;
    return;
  }
  const Index id = lookup.id(value);
  const bool found = id < lookup.vocabulary;
  if (!found && leads) atomicMax(bad_features, 1);
  for_each_unit(lookup,
                [&](Index unit) { to[unit] = found ? kernel[id * lookup.units + unit] : T(0); });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    pass_back_kernel(const Lookup<T> lookup, const T* delta, T* out) {
  await_earlier_kernels();
  const Index entry = thread_number();
  const Index row = entry / lookup.inputs, col = entry - row * lookup.inputs;
  if (row >= lookup.rows) return;
  out[entry] = lookup.is_id[col] ? T(0) : delta[row * lookup.outputs + lookup.starts[col]];
}

// A use's key has its id in the high bits, and the position of its deltas in the low ones.
struct Uses {
  Index per_row, count, span;
  int position_bits;
  Index* columns;  // per_row of them: the inputs that are ids, then kAbsent
  Index *keys, *spare;
  void* sums;  // a row of units for each use

  Uses(const Embedding& e, Arena& arena) : span(8), position_bits(0) {
    const Index inputs = e.inputs.cols, units = e.kernel.cols;
    // With one unit, the widths do not tell how many inputs are ids.
    per_row = units > 1 ? (e.outputs - inputs) / (units - 1) : inputs;
    count = e.inputs.rows * per_row;
    while (16 * span * span < count) span *= 2;
    while ((Index(1) << position_bits) < e.inputs.rows * e.outputs) ++position_bits;
    columns = arena.take<Index>(per_row);
    keys = arena.take<Index>(count);
    spare = arena.take<Index>(count);
    sums = arena.take<char>(count * units * item_bytes(e.kernel.dtype));
  }

  __device__ Index id(Index key) const { return key >> position_bits; }
  __device__ Index position(Index key) const { return key & ((Index(1) << position_bits) - 1); }
};

// Clears the gradient. Meanwhile the first warp lists the inputs that are ids.
template <class T>
__global__ void __launch_bounds__(kThreads)
    start_kernel(const Lookup<T> lookup, const Uses uses, T* gradient) {
  await_earlier_kernels();
  const Index at = thread_number() * kPackSize<T>;
  store_pack(gradient + at, lookup.vocabulary * lookup.units - at, Pack<T>{});
  if (thread_number() >= kWarp) return;
  const unsigned lane = threadIdx.x;
  Index listed = 0;
  for (Index first = 0; first < lookup.inputs; first += kWarp) {
    const bool is_id = first + lane < lookup.inputs && lookup.is_id[first + lane];
    const unsigned votes = __ballot_sync(0xffffffffu, is_id);
    if (is_id) uses.columns[listed + __popc(votes & ((1u << lane) - 1))] = first + lane;
    listed += __popc(votes);
  }
  for (Index rest = listed + lane; rest < uses.per_row; rest += kWarp) uses.columns[rest] = kAbsent;
}

// What is no use gets an id beyond the last, and any position that keeps it distinct.
template <class T>
__global__ void __launch_bounds__(kThreads) key_kernel(const Lookup<T> lookup, const Uses uses) {
  await_earlier_kernels();
  const Index use = thread_number();
  if (use >= uses.count) return;
  const Index row = use / uses.per_row, col = uses.columns[use - row * uses.per_row];
  const Index id =
      col == kAbsent ? lookup.vocabulary : lookup.id(lookup.x[row * lookup.inputs + col]);
  const Index position = id < lookup.vocabulary ? row * lookup.outputs + lookup.starts[col] : use;
  uses.keys[use] = id << uses.position_bits | position;
}

// A team takes one span. The sum of each id's uses within it goes to the row of the first of them.
template <class T>
__global__ void __launch_bounds__(kThreads)
    span_kernel(const Lookup<T> lookup, const Uses uses, const Index* sorted, const T* delta) {
  await_earlier_kernels();
  const Index first = (thread_number() >> lookup.team_bits) * uses.span;
  const Index end = least(first + uses.span, uses.count);
  T* const sums = static_cast<T*>(uses.sums);
  for_each_unit(lookup, [&](Index unit) {
    T sum = 0;
    Index start = first;
    for (Index use = first; use < end; ++use) {
      const Index key = sorted[use];
      if (uses.id(key) == lookup.vocabulary) break;
      sum += delta[uses.position(key) + unit];
      if (use + 1 < end && uses.id(sorted[use + 1]) == uses.id(key)) continue;
      sums[start * lookup.units + unit] = sum;
      sum = 0;
      start = use + 1;
    }
  });
}

// A team takes one use. If that is its id's first, it adds up that id's sums from all spans.
template <class T>
__global__ void __launch_bounds__(kThreads)
    join_kernel(const Lookup<T> lookup, const Uses uses, const Index* sorted, T* gradient) {
  await_earlier_kernels();
  const Index use = thread_number() >> lookup.team_bits;
  if (use >= uses.count) return;
  const Index id = uses.id(sorted[use]);
  if (id == lookup.vocabulary || (use > 0 && uses.id(sorted[use - 1]) == id)) return;
  const Index next = (use | (uses.span - 1)) + 1;
  const bool goes_on = next < uses.count && uses.id(sorted[next]) == id;
  const Index end = goes_on ? count_below(sorted, uses.count, (id + 1) << uses.position_bits) : 0;
  const T* const sums = static_cast<const T*>(uses.sums);
  for_each_unit(lookup, [&](Index unit) {
    double total = sums[use * lookup.units + unit];
#pragma unroll 4
    for (Index at = next; at < end; at += uses.span) total += sums[at * lookup.units + unit];
    gradient[id * lookup.units + unit] = T(total);
  });
}

}  // namespace

void embed(const Stream& stream, const Embedding& embedding, const Tensor& out, int* bad_features) {
  with_float(out.dtype, [&]<class T>(T) {
    const Lookup<T> lookup(embedding);
    launch(stream, embed_kernel<T>, threads_for(size_of(embedding.inputs) << lookup.team_bits),
           lookup, data_of<T>(embedding.kernel), data_of<T>(out), bad_features);
  });
}

void embedding_slope(const Stream& stream, const Embedding& embedding, const Tensor& delta,
                     const Tensor& out) {
  with_float(out.dtype, [&]<class T>(T) {
    launch(stream, pass_back_kernel<T>, threads_for(size_of(out)), Lookup<T>(embedding),
           data_of<T>(delta), data_of<T>(out));
  });
}

std::size_t embedding_workspace(const Embedding& embedding) {
  Arena measure;
  const Uses uses(embedding, measure);
  return measure.used();
}

void embedding_gradient(const Stream& stream, const Embedding& embedding, const Tensor& delta,
                        const Tensor& gradient, void* workspace) {
  Arena arena(workspace);
  const Uses uses(embedding, arena);
  with_float(delta.dtype, [&]<class T>(T) {
    const Lookup<T> lookup(embedding);
    launch(stream, start_kernel<T>, threads_for(ceil_div(size_of(gradient), kPackSize<T>)), lookup,
           uses, data_of<T>(gradient));
    if (uses.count == 0) return;
    launch(stream, key_kernel<T>, threads_for(uses.count), lookup, uses);
    const Index* sorted = sort(stream, uses.keys, uses.spare, uses.count);
    launch(stream, span_kernel<T>, threads_for(ceil_div(uses.count, uses.span) << lookup.team_bits),
           lookup, uses, sorted, data_of<T>(delta));
    launch(stream, join_kernel<T>, threads_for(uses.count << lookup.team_bits), lookup, uses,
           sorted, data_of<T>(gradient));
  });
}

}  // namespace fastnn::cuda
