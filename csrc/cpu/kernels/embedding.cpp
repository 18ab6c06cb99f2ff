#include "cpu/kernels/embedding.h"

namespace fastnn::cpu::FASTNN_BUILD {

Embedding::Embedding(const Stage& stage, const Tensor& kernel)
    : vocabulary(kernel.rows),
      units(kernel.cols),
      inputs_(stage.inputs),
      starts_(static_cast<const Index*>(stage.table.data)),
      is_id_(starts_ + stage.inputs) {}

// Calls `use(first, count, is_id)` for each run of ids, and for each run of other inputs.
template <class Use>
void Embedding::each_run(const Use& use) const {
  for (Index first = 0, end; first < inputs_; first = end) {
    for (end = first + 1; end < inputs_ && is_id_[end] == is_id_[first];) ++end;
    use(first, end - first, is_id_[first]);
  }
}

bool Embedding::forward(const Real* kernel, const Matrix& x, const Matrix& y, Index rows) const {
  bool valid = true;
  each_run([&](Index first, Index count, bool is_id) {
    const Matrix in = x.from(0, first), out{y.data + starts_[first], y.row};
    if (!is_id) return copy(out, in, rows, count);
    const Index width = units, most = vocabulary;
    for (Index r = 0; r < rows && valid; ++r) {
      Real* target = out.data + r * out.row;
      for (Index c = 0; c < count; ++c, target += width) {
        const Real id = in.data[r * in.row + c];
        if (!(id >= 0 && double(id) < double(most) && Real(Index(id)) == id))
          return void(valid = false);
        const Real* const vector = kernel + Index(id) * width;
        each_vector(width, [&](Index i, auto lanes)
                               FASTNN_LAMBDA { lanes.store(target + i, lanes.load(vector + i)); });
      }
    }
  });
  return valid;
}

void Embedding::input_gradient(const Matrix& delta, const Matrix& out, Index rows) const {
  each_run([&](Index c, Index count, bool is_id) {
    if (!is_id) return copy({out.data + c, out.row}, delta.from(0, starts_[c]), rows, count);
    for (Index r = 0; r < rows; ++r) __builtin_memset(out.at(r, c), 0, count * sizeof(Real));
  });
}

Embedding::Range Embedding::vector_columns() const {
  Index first = 0, last = inputs_ - 1;
  while (first < last && !is_id_[first]) ++first;
  while (first < last && !is_id_[last]) --last;
  return {starts_[first], starts_[last] + (is_id_[last] ? units : 1)};
}

void Embedding::kernel_gradient(const Matrix& x, const Matrix& delta, Index rows,
                                const Epilogue& epilogue, Index first, Index count,
                                Real* scratch) const {
  Epilogue exact = epilogue;
  exact.out.padded = false;  // the next id's numbers follow at once
  // Calls `use(id, its term of the gradient)` for the ids from `start` up to `end`.
  const auto each_term = [&](Index start, Index end, const auto& use) FASTNN_LAMBDA {
    for (Index c = 0; c < inputs_; ++c) {
      for (Index r = 0; is_id_[c] && r < rows; ++r) {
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
