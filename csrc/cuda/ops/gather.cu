#include "cuda/ops/gather.h"

#include "cuda/ops/rows.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

template <class T>
struct Job {
  RowLayout layout;
  Examples examples;
  T scale, offset;
  Gather into;
  bool whole;  // whether a pack of features is adjacent and aligned
};

template <class P, class Source, class T = typename P::Number>
__global__ void __launch_bounds__(kLargestBlock) gather_kernel(const __grid_constant__ Job<T> job) {
  using Read = Pack<Source, P::kSize>;
  await_earlier_kernels();
  const Gather& into = job.into;
  const Tensor &features = job.examples.features, &targets = job.examples.targets;
  const Index first = into.first + (into.progress ? *into.progress : 0);
  for_each_row<P>(job.layout, [&](const Share<P>& share) {
    if (!share.real) return;
    const Index from = row_at(job.examples, first + share.row), step = features.col_stride;
    if (share.lane == 0) {
      const auto* weights = static_cast<const T*>(job.examples.weights.data);
      if (weights) static_cast<T*>(into.weights)[share.row] = weights[from];
      if (into.row_numbers) into.row_numbers[share.row] = from;
    }

    const Source* source = static_cast<const Source*>(features.data) + from * features.row_stride;
    const auto read = [&](int p) {
      return Read::load(source + share.column(p) * step, job.whole, step);
    };
    bool finite = true;
    share.scan(read, [&](int p, const Read& raw) {
      P pack;
      for (int k = 0; k < P::kSize; ++k) pack.at[k] = T(raw.at[k]) * job.scale + job.offset;
      finite &= pack.is_finite();
      share.store(static_cast<T*>(into.features.data), p, pack);
    });
    if (!finite) atomicMax(into.bad_features + share.row / into.rows_per_flag, 1);

    const auto copy_targets = [&](auto* out, Index width) {
      const auto* row = static_cast<decltype(out)>(targets.data) + from * width;
      for (Index c = share.lane; c < width; c += share.team) out[share.row * width + c] = row[c];
    };
    if (!targets.data) return;
    if (targets.dtype == DType::int64) return copy_targets(static_cast<Index*>(into.targets), 1);
    copy_targets(static_cast<T*>(into.targets), targets.cols);
  });
}

template <class P, class Source, class T = typename P::Number>
void gather_from(const Stream& stream, const Plan& plan, const Examples& examples,
                 const Gather& into) {
  const Tensor &in = examples.features, &out = into.features;
  const RowLaunch rows = plan_rows<P>(stream.card, out.rows, out.cols, 0, {out.data});
  const bool whole = in.col_stride == 1 && in.row_stride % P::kSize == 0 &&
                     is_aligned<Pack<Source, P::kSize>>(in.data);
  launch(stream, gather_kernel<P, Source>, rows.launch,
         {rows.layout, examples, T(plan.scale), T(plan.offset), into, whole});
}

}  // namespace

void gather(const Stream& stream, const Plan& plan, const Examples& examples, const Gather& into) {
  with_pack(plan.dtype, into.features.cols, [&]<class P>(P) {
    const DType source = examples.features.dtype;
    const auto run = source == DType::uint8     ? gather_from<P, std::uint8_t>
                     : source == DType::float32 ? gather_from<P, float>
                                                : gather_from<P, double>;
    run(stream, plan, examples, into);
  });
}

Tensor gathered_targets(const Examples& examples, void* data, Index first, Index rows) {
  const Tensor& all = examples.targets;
  void* start = static_cast<char*>(data) + first * target_bytes(examples);
  return all.dtype == DType::int64 ? contiguous(start, all.dtype, 1, rows)
                                   : contiguous(start, all.dtype, rows, all.cols);
}

Index weight_bytes(const Examples& examples) {
  return examples.weights.data ? item_bytes(examples.weights.dtype) : 0;
}

Index target_bytes(const Examples& examples) {
  const Tensor& all = examples.targets;
  if (!all.data) return 0;
  return item_bytes(all.dtype) * (all.dtype == DType::int64 ? 1 : all.cols);
}

}  // namespace fastnn::cuda
