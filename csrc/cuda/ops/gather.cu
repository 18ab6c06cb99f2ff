#include "cuda/ops/gather.h"

#include "cuda/ops/rows.cuh"
#include "cuda/tensors.h"

namespace fastnn::cuda {
namespace {

// Returns whether all that this thread wrote is finite.
template <class T, class Source>
__device__ __forceinline__ bool convert_row(const Share<T>& share, const Source* source,
                                            Index stride, T scale, T offset, T* out) {
  constexpr int kSize = kPackSize<T>;
  bool finite = true;
  for (int first = 0; first < share.packs; first += kLoadsInFlight) {
    Pack<Source, kSize> packs[kLoadsInFlight];
#pragma unroll
    for (int u = 0; u < kLoadsInFlight; ++u) {
      packs[u] = load_pack<Source, kSize>(source + share.column(first + u) * stride,
                                          share.step * stride, share.count(first + u));
    }
#pragma unroll
    for (int u = 0; u < kLoadsInFlight; ++u) {
      if (first + u >= share.packs) break;
      Pack<T> pack;
      for (int k = 0; k < kSize; ++k) pack.at[k] = T(packs[u].at[k]) * scale + offset;
      finite &= all_finite(pack);
      share.store(out, first + u, pack);
    }
  }
  return finite;
}

template <class T, class Source>
__global__ void __launch_bounds__(kMaxTeam)
    gather_kernel(RowLayout layout, const __grid_constant__ Examples examples, T scale, T offset,
                  Gather into) {
  await_earlier_kernels();
  const Index first = into.first + (into.progress ? *into.progress : 0);
  const Tensor &features = examples.features, &targets = examples.targets;
  for_each_row<T>(layout, [&](const Share<T>& share) {
    if (share.cols == 0) return;
    const Index from = row_at(examples, first + share.row);
    if (!convert_row(share, static_cast<const Source*>(features.data) + from * features.row_stride,
                     features.col_stride, scale, offset,
                     static_cast<T*>(into.features.data) + share.row * layout.cols)) {
      atomicMax(into.bad_features + share.row / into.rows_per_flag, 1);
    }
    const auto copy_targets = [&](auto* out, Index width) {
      const auto* source = static_cast<decltype(out)>(targets.data) + from * width;
      for (Index c = share.lane; c < width; c += share.team) out[share.row * width + c] = source[c];
    };
    if (!targets.data) return;
    if (targets.dtype == DType::int64) return copy_targets(static_cast<Index*>(into.targets), 1);
    copy_targets(static_cast<T*>(into.targets), targets.cols);
  });
}

}  // namespace

void gather(const Stream& stream, const Plan& plan, const Examples& examples, const Gather& into) {
  with_float(plan.dtype, [&]<class T>(T) {
    const DType source = examples.features.dtype;
    const auto kernel = source == DType::uint8     ? gather_kernel<T, std::uint8_t>
                        : source == DType::float32 ? gather_kernel<T, float>
                                                   : gather_kernel<T, double>;
    const RowLaunch rows = plan_rows<T>(stream.card, into.features.rows, into.features.cols, 0);
    launch(stream, kernel, rows.launch, rows.layout, examples, T(plan.scale), T(plan.offset), into);
  });
}

Tensor gathered_targets(const Examples& examples, void* data, Index first, Index rows) {
  const Tensor& all = examples.targets;
  void* start = static_cast<char*>(data) + first * target_bytes(examples);
  return all.dtype == DType::int64 ? contiguous(start, all.dtype, 1, rows)
                                   : contiguous(start, all.dtype, rows, all.cols);
}

Index target_bytes(const Examples& examples) {
  const Tensor& all = examples.targets;
  if (!all.data) return 0;
  return item_bytes(all.dtype) * (all.dtype == DType::int64 ? 1 : all.cols);
}

}  // namespace fastnn::cuda
