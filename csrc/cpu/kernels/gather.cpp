#include "cpu/kernels/gather.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

template <class Source>
FASTNN_INLINE Vec read_features(const Source* source, Index stride, Whole) {
  if (stride == 1) {
    if constexpr (std::is_same_v<Source, Real>) return load(source);
    return load_converted(source);
  }
  Reals x;
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = Real(source[lane * stride]);
  return x;
}

template <class Source>
FASTNN_INLINE Vec read_features(const Source* source, Index stride, Part lanes) {
  if constexpr (std::is_same_v<Source, Real>) {
    if (stride == 1) return lanes.load(source);
  }
  Reals x{};
  for (int lane = 0; lane < lanes.count; ++lane) x[lane] = Real(source[lane * stride]);
  return x;
}

template <class Source>
bool gather_from(const Plan& plan, const Tensor& features, const RowNumbers& numbers, Matrix out) {
  const Source* const data = static_cast<const Source*>(features.data);
  const Index cols = features.cols, stride = features.col_stride;
  const Vec scale = Real(plan.scale), offset = Real(plan.offset);
  // Shuffled rows defeat the hardware's prefetcher, so ask for about 4 KiB ahead.
  const Index ahead = ceil_div(4096, round_up(cols * sizeof(Source), 64));
  FiniteCheck check;
  for (Index r = 0; r < numbers.count; ++r) {
    const Source* const source = data + numbers.rows[r] * features.row_stride;
    const Source* const later =
        data + numbers.rows[least(r + ahead, numbers.count - 1)] * features.row_stride;
    Real* const target = out.at(r, 0);
    each_vector(cols, [&](Index c, auto lanes) FASTNN_LAMBDA {
      __builtin_prefetch(later + c * stride);
      const Vec x = read_features(source + c * stride, stride, lanes) * scale + offset;
      check.add(x);
      out.padded ? store(target + c, x) : lanes.store(target + c, x);
    });
  }
  return check.passed();
}

}  // namespace

RowNumbers::RowNumbers(const Examples& examples, Index first, Index count) : count(count) {
  for (Index r = 0; r < count; ++r) rows[r] = row_at(examples, first + r);
}

bool gather_features(const Plan& plan, const Tensor& features, const RowNumbers& numbers,
                     const Matrix& out) {
  if (features.dtype == DType::uint8)
    return gather_from<std::uint8_t>(plan, features, numbers, out);
  if (features.dtype == DType::float32) return gather_from<float>(plan, features, numbers, out);
  return gather_from<double>(plan, features, numbers, out);
}

Targets gather_targets(const Tensor& targets, const RowNumbers& numbers, Index* labels,
                       const Matrix& values) {
  if (targets.dtype == DType::int64) {
    const Index* const all = static_cast<const Index*>(targets.data);
    for (Index r = 0; r < numbers.count; ++r) labels[r] = all[numbers.rows[r]];
    return {labels, {}};
  }
  for (Index r = 0; r < numbers.count; ++r) {
    const Real* const source = view(targets).at(numbers.rows[r], 0);
    Real* const target = values.at(r, 0);
    each_vector(targets.cols, [&](Index c, auto lanes)
                                  FASTNN_LAMBDA { store(target + c, lanes.load(source + c)); });
  }
  return {nullptr, values};
}

}  // namespace fastnn::cpu::FASTNN_BUILD
