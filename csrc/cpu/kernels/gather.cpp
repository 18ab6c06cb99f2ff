#include "cpu/kernels/gather.h"

#include "cpu/kernels/entrywise.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

// Calls `use` with the features' data as a pointer of their own type.
template <class Use>
FASTNN_INLINE auto with_data(const Tensor& features, const Use& use) {
  if (features.dtype == DType::uint8) return use(static_cast<const std::uint8_t*>(features.data));
  if (features.dtype == DType::float32) return use(static_cast<const float*>(features.data));
  return use(static_cast<const double*>(features.data));
}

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
bool copy_features(const Plan& plan, const Tensor& features, const Source* data,
                   const RowNumbers& numbers, const Matrix& out) {
  const Vec scale = Real(plan.scale), offset = Real(plan.offset);
  const Index *const rows = numbers.rows, count = numbers.count;
  const Index cols = features.cols, row_stride = features.row_stride, out_stride = out.row;
  // Shuffled rows defeat the hardware's prefetcher, so each row asks for one about 4 KiB later.
  const Index ahead = ceil_div(4096, round_up(cols * Index(sizeof *data), 64));
  FiniteCheck check;
  const auto copy_rows = [&](Index stride, bool padded) FASTNN_LAMBDA {
    // A partial vector waits for the memory of all its lanes, and does so alone.
    const Index last = stride == 1 ? round_up(cols, kLanes) - 1 : 0, whole = cols / kLanes * kLanes;
    const Part rest{int(cols - whole)};
    for (Index r = 1; r < least(ahead, count); ++r) {
      __builtin_prefetch(data + rows[r] * row_stride);
      __builtin_prefetch(data + rows[r] * row_stride + last);
    }
    Real* target = out.data;
    for (Index r = 0; r < count; ++r, target += out_stride) {
      const Source* const source = data + rows[r] * row_stride;
      const Source* const later = data + rows[least(r + ahead, count - 1)] * row_stride;
      __builtin_prefetch(later + last);
      const auto move = [&](Index c, auto lanes) FASTNN_LAMBDA {
        __builtin_prefetch(later + c * stride);
        const Vec x = read_features(source + c * stride, stride, lanes) * scale + offset;
        check.add(x);
        padded ? store(target + c, x) : lanes.store(target + c, x);
      };
      for (Index c = 0; c < whole; c += kLanes) move(c, Whole{});
      if (rest.count) move(whole, rest);
    }
  };
  features.col_stride == 1 && out.padded ? copy_rows(1, true)
                                         : copy_rows(features.col_stride, out.padded);
  return check.passed();
}

template <class Source>
bool expand_rows(const Plan& plan, const Examples& examples, const Source* data,
                 const RowNumbers& numbers, const Matrix& out) {
  const Compression& sparse = examples.compression;
  const Index cols = examples.features.cols;
  bool finite = true;
  for (Index r = 0; r < numbers.count; ++r) {
    Real* const target = out.at(r, 0);
    __builtin_memset(target, 0, (out.padded ? round_up(cols, kLanes) : cols) * sizeof(Real));
    const Index* const extent = sparse.row_starts + numbers.rows[r];
    for (Index e = extent[0]; e < extent[1]; ++e) target[sparse.columns[e]] += Real(data[e]);
    rescale(out.from(r), Real(plan.scale), Real(plan.offset), out.from(r), 1, cols);
    finite &= all_finite(target, cols);
  }
  return finite;
}

template <class Source>
bool copy_entries(const Plan& plan, const Compression& sparse, const Source* data,
                  const RowNumbers& numbers, const SparseMatrix& out) {
  const Real scale = Real(plan.scale);
  bool finite = true;
  Entry* next = out.entries;
  for (Index r = 0; r < numbers.count; ++r) {
    const Index* const extent = sparse.row_starts + numbers.rows[r];
    out.rows[r] = {next, next + (extent[1] - extent[0])};
    for (Index e = extent[0], end = extent[1]; e < end; ++e, ++next) {
      *next = {sparse.columns[e], Real(data[e]) * scale};
      finite &= bool(__builtin_isfinite(next->value));
    }
  }
  return finite;
}

}  // namespace

void RowNumbers::work_out(const Examples& examples, Index position, Index wanted) {
  // A few positions take as long as many, so they bring those of the next batches along.
  const Index known = least(wanted < 32 ? 128 : wanted, examples.count - position);
  const Index whole = round_up(known, 16);
  start_ = position;
  end_ = position + known;
  if (const math::Permutation order = examples.order; !order.count) {
    for (Index r = 0; r < whole; ++r) known_[r] = position + r;
  } else {
    // The first loops have no branches, so they are vectorised, and one round at a time keeps their
    // chains short. Few positions need the last loop.
    alignas(64) std::uint32_t high[kRoom], low[kRoom];
    for (Index r = 0; r < whole; ++r) math::split(order, position + r, high[r], low[r]);
    unrolled<math::Permutation::kRounds>([&](auto round) FASTNN_LAMBDA {
      for (Index r = 0; r < whole; ++r) math::mix(order, round, high[r], low[r]);
    });
    Index room = 0;
    for (Index r = 0; r < whole; ++r) {
      known_[r] = math::join(order, high[r], low[r]);
      room |= order.count - 1 - known_[r];
    }
    for (Index r = 0; room < 0 && r < known; ++r) {
      if (known_[r] >= order.count) known_[r] = math::permute(order, known_[r]);
    }
  }
  if (examples.subset) {
    for (Index r = 0; r < known; ++r) known_[r] = examples.subset[known_[r]];
  }
}

Examples with_columns(const Examples& examples, Index first, Index count) {
  Examples part = examples;
  part.features.cols = count;
  part.features.data = with_data(examples.features, [&](const auto* data) {
    return const_cast<void*>(static_cast<const void*>(data + first * examples.features.col_stride));
  });
  return part;
}

bool gather_features(const Plan& plan, const Examples& examples, const RowNumbers& numbers,
                     const Matrix& out) {
  return with_data(examples.features, [&](const auto* data) {
    if (examples.compression.row_starts) return expand_rows(plan, examples, data, numbers, out);
    return copy_features(plan, examples.features, data, numbers, out);
  });
}

bool gather_entries(const Plan& plan, const Examples& examples, const RowNumbers& numbers,
                    const SparseMatrix& out) {
  return with_data(examples.features, [&](const auto* data) {
    return copy_entries(plan, examples.compression, data, numbers, out);
  });
}

Index entry_room(const Examples& examples, Index first, Index count) {
  const Index* const starts = examples.compression.row_starts;
  Index entries = 0;
  for (Index position = first; position < first + count; ++position) {
    const Index row = row_at(examples, position);
    entries += starts[row + 1] - starts[row];
  }
  return entries;
}

Index entry_room(const Examples& examples, Index count) {
  const Compression& sparse = examples.compression;
  const Index most = count * sparse.longest_row;
  // A subset may name a row many times.
  return examples.subset ? most : least(most, sparse.row_starts[examples.features.rows]);
}

Lookahead look_ahead(const Examples& examples, const RowNumbers& numbers, LineList& lines) {
  const auto add_rows = [&](const auto* data, Index stride, Index cols) {
    const Index size = sizeof *data;
    lines.add(data, stride * size, (cols - 1) * size, numbers.rows, numbers.count);
  };
  lines.clear();
  const Tensor &features = examples.features, &targets = examples.targets;
  // So few numbers stay in cache.
  if (features.rows * (features.cols + targets.cols) < kCoreCacheBytes / 16) return {};

  // Rows count in whole vectors, for the reason in copy_features.
  if (targets.data && targets.dtype == DType::int64) {
    add_rows(static_cast<const Index*>(targets.data), 1, 1);
  } else if (targets.data) {
    add_rows(view(targets).data, targets.cols, round_up(targets.cols, kLanes));
  }
  if (examples.weights.data) add_rows(view(examples.weights).data, 1, 1);
  if (features.cols && features.col_stride == 1 && !examples.compression.row_starts) {
    with_data(features, [&](const auto* data) {
      add_rows(data, features.row_stride, round_up(features.cols, kLanes));
    });
  }
  return lines.lookahead();
}

Targets gather_targets(const Examples& examples, const RowNumbers& numbers, TargetBuffers& out) {
  const Tensor& targets = examples.targets;
  const Real* const all_weights = view(examples.weights).data;
  const Real* const weights = all_weights ? out.weights : nullptr;
  for (Index r = 0; weights && r < numbers.count; ++r)
    out.weights[r] = all_weights[numbers.rows[r]];
  if (!targets.data) return {};
  if (targets.dtype == DType::int64) {
    const Index* const all = static_cast<const Index*>(targets.data);
    for (Index r = 0; r < numbers.count; ++r) out.labels[r] = all[numbers.rows[r]];
    return {out.labels, {}, weights};
  }
  return {nullptr, {view(targets).data, targets.cols, numbers.rows}, weights};
}

}  // namespace fastnn::cpu::FASTNN_BUILD
