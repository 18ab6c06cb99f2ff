#include "cpu/kernels/sparse.h"

#include "cpu/kernels/tiles.h"

namespace fastnn::cpu::FASTNN_BUILD {
namespace {

template <int kVectors, class Last>
void sparse_kernel(const SparseRow* a, Index rows, const Matrix& b, Last last, Real* c) {
  const Index stride = b.row;
  const Real* tops[kVectors];
  unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
    tops[v] = kStrip < kSparseStrip ? b.at(0, v * kLanes) : b.data + v * kLanes;
  });
  // Sums one block of a row's entries into `out`, and returns where the next block starts.
  const auto sum_block = [&](const Entry* entry, const Entry* end, Real* out,
                             bool add) FASTNN_LAMBDA {
    Vec sums[kVectors];
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA { sums[v] = 0; });
    const Int block_last = entry < end ? entry->column | Int(kSumBlock - 1) : 0;
    for (; entry < end && entry->column <= block_last; ++entry) {
      __builtin_prefetch(entry + 256);  // the entries may come from another thread
      const Vec factor = entry->value;
      const Index at = entry->column * stride;
      unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
        sums[v] =
            fma(factor, v + 1 < kVectors ? load(tops[v] + at) : last.load(tops[v] + at), sums[v]);
      });
    }
    unrolled<kVectors>([&](auto v) FASTNN_LAMBDA {
      store(out + v * kLanes, add ? load(out + v * kLanes) + sums[v] : sums[v]);
    });
    return entry;
  };
  // The rows take turns, a block each, so that they share that block of B while it is in L1.
  const Entry* next[kSparseRows];
  bool more = false;
  for (Index r = 0; r < rows; ++r) {
    next[r] = sum_block(a[r].first, a[r].end, c + r * kSparseStrip, false);
    more |= next[r] < a[r].end;
  }
  while (more) {
    more = false;
    for (Index r = 0; r < rows; ++r) {
      if (next[r] < a[r].end) next[r] = sum_block(next[r], a[r].end, c + r * kSparseStrip, true);
      more |= next[r] < a[r].end;
    }
  }
}

}  // namespace

void transpose(const SparseRow* from, Index rows, Index cols, const SparseMatrix& to) {
  const auto each_entry = [&](const auto& use) FASTNN_LAMBDA {
    for (Index r = 0; r < rows; ++r) {
      for (const Entry *entry = from[r].first, *const end = from[r].end; entry < end; ++entry) {
        use(Int(r), *entry);
      }
    }
  };
  // A counting sort. Each row's end first measures its length, and then serves as its cursor.
  SparseRow* const out = to.rows;
  for (Index j = 0; j < cols; ++j) out[j].end = to.entries;
  each_entry([&](Int, Entry entry) FASTNN_LAMBDA { ++out[entry.column].end; });
  Entry* next = to.entries;
  for (Index j = 0; j < cols; ++j) {
    const Index length = out[j].end - to.entries;
    out[j] = {next, next};
    next += length;
  }
  each_entry([&](Int row, Entry entry)
                 FASTNN_LAMBDA { *out[entry.column].end++ = {row, entry.value}; });
}

void scatter(const SparseRow* a, Index rows, const Matrix& b, Index cols, const Epilogue& epilogue,
             Index first, Index end) {
  alignas(64) Real term[kStrip];
  const auto is_mine = [&](const Entry* e)
                           FASTNN_LAMBDA { return first <= e->column && e->column < end; };
  for (Index j = 0; j < cols; j += kStrip) {
    const Index width = least(kStrip, cols - j);
    for (Index r = 0; r < rows; ++r) {
      for (const Entry* entry = a[r].first; entry < a[r].end; ++entry) {
        if (is_mine(entry)) epilogue.prefetch(entry->column, j, 1, width);
      }
      const Real* const row = b.at(r, j);
      for (const Entry* entry = a[r].first; entry < a[r].end; ++entry) {
        if (!is_mine(entry)) continue;
        each_vector(width, [&](Index c, auto lanes) FASTNN_LAMBDA {
          store(term + c, lanes.load(row + c) * entry->value);
        });
        finish(epilogue, entry->column, j, term, 0, 1, width);
      }
    }
  }
}

void multiply_sparse(const SparseRow* a, Index rows, const Matrix& b, Index cols, Real* c) {
  const int vectors = int(ceil_div(cols, kLanes)), tail = int(cols % kLanes);
  unrolled<kSparseVectors>([&](auto v) FASTNN_LAMBDA {
    constexpr int kVectors = decltype(v)::value + 1;
    if (vectors != kVectors) return;
    tail && !b.padded ? sparse_kernel<kVectors>(a, rows, b, Part{tail}, c)
                      : sparse_kernel<kVectors>(a, rows, b, Whole{}, c);
  });
}

}  // namespace fastnn::cpu::FASTNN_BUILD
