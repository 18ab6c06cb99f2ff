// Turns a Matmul into what the kernels read, and hands it to the chosen family.
#include "cuda/matmul/matmul.h"

#include "cuda/matmul/launchers.h"

namespace fastnn::cuda {
namespace {

// For `out` and its optimizer state, or for the bias and its own.
template <class T>
Epilogue<T> parameter_epilogue(const Matmul& matmul, void* parameter, void* const* slots) {
  Epilogue<T> e = storing(static_cast<T*>(parameter), matmul.b.cols);
  if (matmul.finish == Finish::update) {
    e.finish = Finish::update;
    e.rule = matmul.rule;
    e.step = static_cast<const StepState<T>*>(matmul.step);
    e.input = e.out;
    e.input_stride = e.cols;
    for (int s = 0; s < slot_count(matmul.rule); ++s) {
      e.slots[s] = static_cast<T*>(slots[s]);
      e.quads &= aligned16(slots[s]);
    }
  }
  return e;
}

template <class T>
Problem<T> describe(const Stream& stream, const Matmul& matmul) {
  Problem<T> problem{as_operand<T>(matmul.a), as_operand<T>(transposed(matmul.b)), matmul.a.cols,
                     matmul.operands_ready};
  Epilogue<T>& e = problem.sums = parameter_epilogue<T>(matmul, matmul.out.data, matmul.slots);
  if (matmul.finish == Finish::activate) {
    e.activation = matmul.activation;
    e.input = static_cast<const T*>(matmul.bias);
  } else if (matmul.finish != Finish::slope) {
    problem.column_sums = parameter_epilogue<T>(matmul, matmul.bias, matmul.bias_slots);
  } else if (matmul.activation != Activation::linear) {
    e.finish = Finish::slope;
    e.activation = matmul.activation;
    e.input = static_cast<const T*>(matmul.activated);
    e.input_stride = e.cols;
  }
  e.quads &= aligned16(e.input);

  if (Packed* packed = matmul.out_packed) {
    const Format format = format_of(matmul.precision);
    packed->fresh = packed->data && std::is_same_v<T, float> && stream.card.compiled_for == 90 &&
                    format != Format::tf32;
    if (packed->fresh) e.rounded = planes_at(packed->data, format, matmul.a.rows, e.cols);
  }
  return problem;
}

}  // namespace

std::size_t workspace_bytes(const Card& card, const Matmul& matmul, const Method& method) {
  return method.warpgroups ? warpgroup_workspace_bytes(card, matmul)
                           : tiled_workspace_bytes(matmul, method);
}

std::size_t workspace_bytes(const Card& card, const Matmul& matmul) {
  return workspace_bytes(card, matmul, choose_method(card, matmul));
}

std::size_t packed_bytes(const Card& card, const Matmul& matmul, const Tensor& operand) {
  const Format format = format_of(matmul.precision);
  if (format == Format::tf32 || !choose_method(card, matmul).warpgroups) return 0;
  const Tensor stored = operand.col_stride == 1 ? operand : transposed(operand);
  return planes_at(nullptr, format, stored.rows, stored.cols).bytes();
}

void multiply(const Stream& stream, const Matmul& matmul, const Method& method, void* workspace) {
  if (matmul.b.cols == 0) return;
  if (method.warpgroups) {
    multiply_warpgroups(stream, matmul, describe<float>(stream, matmul), method, workspace);
  } else if (matmul.a.dtype == DType::float64) {
    multiply_tiled(stream, describe<double>(stream, matmul), method, workspace);
  } else {
    multiply_tiled(stream, describe<float>(stream, matmul), method, workspace);
  }
}

void multiply(const Stream& stream, const Matmul& matmul, void* workspace) {
  multiply(stream, matmul, choose_method(stream.card, matmul), workspace);
}

}  // namespace fastnn::cuda
