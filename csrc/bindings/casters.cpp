#include "bindings/casters.h"

#include <cstdint>
#include <string>
#include <vector>

namespace fastnn::bindings {
namespace {

// `strides` is in bytes.
Tensor describe(const void* data, const py::dtype& dtype, py::ssize_t rank,
                const py::ssize_t* shape, const py::ssize_t* strides) {
  const std::optional<DType> type = find_dtype(dtype);
  if (!type)
    throw py::type_error("the kernels take no arrays of dtype " + std::string(py::str(dtype)));
  Tensor t{const_cast<void*>(data), *type, 1, rank ? shape[rank - 1] : 1, 0, 1};
  for (py::ssize_t axis = 0; axis + 1 < rank; ++axis) t.rows *= shape[axis];
  t.row_stride = t.cols;
  // The stride of an axis of length 1 is arbitrary, so it keeps its contiguous value.
  if (rank <= 2 && t.rows * t.cols > 0) {
    const int shift = *type == DType::uint8 ? 0 : *type == DType::float32 ? 2 : 3;
    if (t.cols > 1) t.col_stride = strides[rank - 1] >> shift;
    if (t.rows > 1) t.row_stride = strides[0] >> shift;
  }
  return t;
}

}  // namespace

std::optional<DType> find_dtype(const py::dtype& dtype) {
  if (dtype.byteorder() == '>') return {};
  switch (dtype.normalized_num()) {
    case py::dtype::num_of<float>():
      return DType::float32;
    case py::dtype::num_of<double>():
      return DType::float64;
    case py::dtype::num_of<std::uint8_t>():
      return DType::uint8;
    case py::dtype::num_of<std::int64_t>():
      return DType::int64;
  }
  return {};
}

Tensor to_tensor(py::handle array) {
  if (array.is_none()) return {};
  if (py::isinstance<py::array>(array)) {
    const auto host = py::reinterpret_borrow<py::array>(array);
    return describe(host.data(), host.dtype(), host.ndim(), host.shape(), host.strides());
  }
  using Sizes = std::vector<py::ssize_t>;
  const auto address = array.attr("data").attr("ptr").cast<std::uintptr_t>();
  const auto shape = array.attr("shape").cast<Sizes>(),
             strides = array.attr("strides").cast<Sizes>();
  return describe(reinterpret_cast<void*>(address), array.attr("dtype"), py::ssize_t(shape.size()),
                  shape.data(), strides.data());
}

}  // namespace fastnn::bindings
