// The rows of an embedding stage. Its kernel is contiguous, and has `units` columns.
#pragma once

#include "cpu/kernels/product.h"
#include "plan/plan.h"

namespace fastnn::cpu::FASTNN_BUILD {

class Embedding {
 public:
  Embedding(const Stage& stage, const Tensor& kernel);

  // Returns whether every id is valid. The other two members need valid ids.
  bool forward(const Real* kernel, const Matrix& x, const Matrix& y, Index rows) const;

  void input_gradient(const Matrix& delta, const Matrix& out, Index rows) const;

  // Applies `epilogue` to the kernel's gradient, as one long row, for `count` ids from `first`.
  void kernel_gradient(const Matrix& x, const Matrix& delta, Index rows, const Epilogue& epilogue,
                       Index first, Index count, Real* scratch) const;

  // The outputs that hold all the ids' vectors.
  struct Range {
    Index first, end;
  };
  Range vector_columns() const;

  const Index vocabulary, units;

 private:
  template <class Use>
  void each_run(const Use& use) const;

  const Index inputs_;
  const Index *const starts_, *const is_id_;
};

}  // namespace fastnn::cpu::FASTNN_BUILD
