#include "cpu/kernels/embedding.h"

namespace fastnn::cpu::FASTNN_BUILD {

Embedding::Embedding(const Stage& stage, const Tensor& kernel)
    : vocabulary(kernel.rows),
      units(kernel.cols),
      inputs_(stage.inputs),
      starts_(static_cast<const Index*>(stage.table.data)),
      is_id_(starts_ + stage.inputs) {}

bool Embedding::forward(const Real* kernel, const Matrix& x, const Matrix& y, Index rows) const {
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < inputs_; ++c) {
      const Real value = x.data[r * x.row + c];
      Real* const out = y.data + r * y.row + starts_[c];
      if (!is_id_[c]) {
        *out = value;
        continue;
      }
      if (!(value >= 0 && double(value) < double(vocabulary)) || Real(Index(value)) != value)
        return false;
      const Real* const vector = kernel + Index(value) * units;
      each_vector(units, [&](Index i, auto lanes)
                             FASTNN_LAMBDA { lanes.store(out + i, lanes.load(vector + i)); });
    }
  }
  return true;
}

void Embedding::input_gradient(const Matrix& delta, const Matrix& out, Index rows) const {
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < inputs_; ++c) *out.at(r, c) = is_id_[c] ? 0 : *delta.at(r, starts_[c]);
  }
}

void Embedding::kernel_gradient(const Matrix& x, const Matrix& delta, Index rows,
                                const Epilogue& epilogue, Index first, Index count,
                                Real* scratch) const {
  Epilogue exact = epilogue;
  exact.out.padded = false;  // the next id's numbers follow at once
  // Calls `use(id, its term of the gradient)` for the ids from `start` up to `end`.
  const auto each_term = [&](Index start, Index end, const auto& use) FASTNN_LAMBDA {
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < inputs_; ++c) {
        if (!is_id_[c]) continue;
        const Index id = Index(x.data[r * x.row + c]);
        if (start <= id && id < end) use(id, delta.data + r * delta.row + starts_[c]);
      }
    }
  };
  if (exact.is_plain_descent()) {
    return each_term(first, first + count, [&](Index id, const Real* term) {
      finish(exact, 0, id * units, term, 0, 1, units);
    });
  }
  const Index block =
      greatest(1, least(kProductScratch, kCoreCacheBytes / 2 / sizeof(Real)) / units);
  for (Index start = first; start < first + count; start += block) {
    const Index end = least(start + block, first + count), size = (end - start) * units;
    __builtin_memset(scratch, 0, size * sizeof(Real));
    each_term(start, end, [&](Index id, const Real* term) {
      Real* const sum = scratch + (id - start) * units;
      each_vector(units, [&](Index i, auto lanes) FASTNN_LAMBDA {
        lanes.store(sum + i, lanes.load(sum + i) + lanes.load(term + i));
      });
    });
    finish(exact, 0, start * units, scratch, 0, 1, size);
  }
}

}  // namespace fastnn::cpu::FASTNN_BUILD
