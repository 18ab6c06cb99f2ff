// Whole calls for the plainest NumPy arguments, where Python's checks would take longer than the
// kernel. Each returns None for anything else, and Python's general path then runs or explains.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/call.h"
#include "cpu/magnitudes.h"
#include "engine/network.h"

namespace fastnn::bindings {
namespace {

constexpr int kMostAxes = 8;

bool is_exact_array(py::handle object) {
  return Py_TYPE(object.ptr()) == py::detail::npy_api::get().PyArray_Type_;
}

// An argument. It is plain if it is an aligned ndarray of native float32, float64, uint8 or int64,
// and no subclass, which either is contiguous or is a matrix.
struct Argument {
  py::handle object;
  Tensor tensor{};
  int rank = 0;
  bool plain = false;

  explicit Argument(py::handle argument) : object(argument) {
    if (!is_exact_array(object)) return;
    const auto array = py::reinterpret_borrow<py::array>(object);
    const py::dtype dtype = array.dtype();
    rank = int(array.ndim());
    plain = rank > 0 && array.size() > 0 && find_dtype(dtype) &&
            (array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_) &&
            (rank == 2 || (array.flags() & py::array::c_style));
    if (plain) tensor = to_tensor(object);
  }

  bool is_float() const {
    return plain && (tensor.dtype == DType::float32 || tensor.dtype == DType::float64);
  }
  bool is_contiguous() const { return tensor.col_stride == 1 && tensor.row_stride == tensor.cols; }
  bool is_column_major() const {
    return plain && !is_contiguous() && tensor.row_stride == 1 && tensor.col_stride == tensor.rows;
  }
  bool is_flat_float() const { return is_float() && is_contiguous(); }
  const py::ssize_t* shape() const { return py::reinterpret_borrow<py::array>(object).shape(); }

  bool has_shape_of(const Argument& other) const {
    return is_flat_float() && tensor.dtype == other.tensor.dtype && rank == other.rank &&
           std::equal(shape(), shape() + rank, other.shape());
  }
  bool is_vector(DType dtype, Index length) const {
    return plain && rank == 1 && tensor.dtype == dtype && tensor.cols == length;
  }
};

// A new array. A large one starts a cache line, so that no vector store is split between two.
py::object make_array(DType type, int rank, const py::ssize_t* shape) {
  const py::dtype dtype = type == DType::float32 ? py::dtype::of<float>() : py::dtype::of<double>();
  py::ssize_t bytes = dtype.itemsize();
  for (int axis = 0; axis < rank; ++axis) {
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) throw std::bad_alloc();
  }
  if (bytes >= 32 << 10) {
    py::array_t<std::uint8_t> memory(bytes + 64);
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    return py::array(dtype, {shape, shape + rank}, memory.data() + (-address & 63), memory);
  }
  auto& numpy = py::detail::npy_api::get();  // py::array would take longer than a small kernel
  PyObject* array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype.inc_ref().ptr(), rank,
                                                shape, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

// Makes an array, has `kernel(context, tensor)` fill it, and returns it.
template <class Kernel>
py::object produce(DType type, int rank, const py::ssize_t* shape, const Kernel& kernel,
                   bool is_brief = false) {
  py::object result = make_array(type, rank, shape);
  const Tensor out = to_tensor(result);
  const auto work = [&](const Context& context) { kernel(context, out); };
  is_brief ? Call(py::none()).run_briefly(work) : Call(py::none()).run(work);
  return result;
}

py::object dense(py::handle x, py::handle w, py::handle offsets, Activation activation) {
  const Argument a(x), b(w), bias(offsets);
  if (is_curve(activation) || !a.is_float() || !b.plain || a.rank > kMostAxes || b.rank != 2 ||
      b.tensor.dtype != a.tensor.dtype || a.tensor.cols != b.tensor.rows ||
      !(offsets.is_none() || bias.is_vector(a.tensor.dtype, b.tensor.cols))) {
    return py::none();
  }
  py::ssize_t shape[kMostAxes];
  std::copy_n(a.shape(), a.rank, shape);
  shape[a.rank - 1] = b.tensor.cols;
  return produce(a.tensor.dtype, a.rank, shape, [&](const Context& context, const Tensor& out) {
    backend().multiply(context, {a.tensor, b.tensor, bias.tensor, out, activation});
  });
}

// `activation` is absent for softmax.
py::object activate(std::optional<Activation> activation, py::handle input, py::handle gradient) {
  const Argument x(input), grad(gradient);
  if (activation && x.is_column_major() && (gradient.is_none() || grad.is_column_major())) {
    const auto turned = [](py::handle array) -> py::object {
      return array.is_none() ? py::none() : py::object(array.attr("T"));
    };
    return turned(activate(activation, turned(input), turned(gradient)));
  }
  if (!x.is_flat_float() || !(gradient.is_none() || grad.has_shape_of(x))) return py::none();
  return produce(x.tensor.dtype, x.rank, x.shape(), [&](const Context& context, const Tensor& out) {
    activation ? backend().activate(context, *activation, x.tensor, grad.tensor, out)
               : backend().softmax(context, x.tensor, grad.tensor, out);
  });
}

py::object bias_add(py::handle input, py::handle offsets) {
  const Argument x(input), bias(offsets);
  if (!x.is_flat_float() || !bias.is_vector(x.tensor.dtype, x.tensor.cols)) return py::none();
  return produce(x.tensor.dtype, x.rank, x.shape(), [&](const Context& context, const Tensor& out) {
    backend().bias_add(context, x.tensor, bias.tensor, out);
  });
}

py::object column_sums(py::handle input) {
  const Argument x(input);
  if (!x.is_flat_float()) return py::none();
  return produce(x.tensor.dtype, 1, x.shape() + x.rank - 1,
                 [&](const Context& context, const Tensor& out) {
                   backend().column_sums(context, x.tensor, out);
                 });
}

// Gives the gradient, or else the mean in an array of no dimensions.
py::object loss(const Objective& objective, py::handle predictions, py::handle wanted,
                bool gradient) {
  const Argument x(predictions), targets(wanted);
  if (!x.is_flat_float()) return py::none();
  const auto are_labels = [&] {
    const auto* labels = static_cast<const std::uint64_t*>(targets.tensor.data);
    return objective.loss == Loss::cross_entropy && x.rank == 2 &&
           targets.is_vector(DType::int64, x.tensor.rows) &&
           *std::max_element(labels, labels + x.tensor.rows) < std::uint64_t(x.tensor.cols);
  };
  if (!targets.has_shape_of(x) && !are_labels()) return py::none();
  return produce(x.tensor.dtype, gradient ? x.rank : 0, x.shape(),
                 [&](const Context& context, const Tensor& out) {
                   backend().loss(context, objective, x.tensor, targets.tensor,
                                  gradient ? Tensor{} : out, gradient ? out : Tensor{});
                 });
}

// Whether predicting so many rows takes less than some ten microseconds, as waking a thread does.
bool is_brief(const Plan& plan, Index rows) {
  constexpr double kMostProducts = 1 << 18, kProductsForAValue = 16;
  double products = 0;
  for (int i = 0; i < plan.stage_count; ++i) {
    const Stage& stage = plan.stages[i];
    products += kProductsForAValue * double(stage.inputs + stage.outputs);
    if (stage.kind == StageKind::dense)
      products += double(stage.inputs) * double(plan.parameters[stage.kernel].cols);
  }
  return products * double(rows) <= kMostProducts;
}

// A short list, or a small array of a dtype that the kernels do not read, as one that they do.
py::object converted(py::handle features, DType dtype) {
  const bool is_list = PyList_CheckExact(features.ptr()) && py::len(features) <= 64;
  if (!is_list && !is_exact_array(features)) return py::none();
  const py::array array = py::array::ensure(features);
  if (!array || array.size() > 1 << 16) return py::none();
  const char kind = array.dtype().kind();
  if (is_list && kind == 'f') return array;
  if (kind != 'i' && kind != 'u' && kind != 'b' && (kind != 'f' || array.itemsize() > 2))
    return py::none();
  return array.attr("astype")(dtype == DType::float32 ? py::dtype::of<float>()
                                                      : py::dtype::of<double>());
}

// The `weights` of each layer, in one list, or nothing if some are not on the CPU.
std::optional<std::vector<Tensor>> weights_of(const py::list& layers,
                                              std::vector<py::object>& kept) {
  static PyObject* const kName = PyUnicode_InternFromString("weights");
  std::vector<Tensor> parameters;
  parameters.reserve(2 * layers.size());
  kept.reserve(2 * layers.size());
  for (const py::handle layer : layers) {
    for (const py::handle array : py::list(layer.attr(kName))) {
      if (!is_exact_array(array)) return {};
      parameters.push_back(to_tensor(array));
      kept.push_back(py::reinterpret_borrow<py::object>(array));
    }
  }
  return parameters;
}

// `inputs` and `outputs` are the shapes of one example.
py::object predict(const Network& network, const py::list& layers, py::handle features,
                   const py::tuple& inputs, const py::tuple& outputs) {
  std::vector<py::object> kept;  // as another thread may take them from their layers
  const auto parameters = weights_of(layers, kept);
  if (!parameters) return py::none();
  const Plan plan = network.plan(*parameters);
  Argument x(features);
  py::object copy;
  if (!x.plain || x.tensor.dtype == DType::int64)
    x = Argument(copy = converted(features, plan.dtype));
  const int rank = 1 + int(outputs.size());
  if (!x.plain || x.rank != 1 + int(inputs.size()) || rank > kMostAxes) return py::none();
  const auto size = [](const py::tuple& shape, int axis) {
    return PyLong_AsSsize_t(PyTuple_GET_ITEM(shape.ptr(), axis - 1));
  };
  for (int axis = 1; axis < x.rank; ++axis) {
    if (x.shape()[axis] != size(inputs, axis)) return py::none();
  }
  if (x.rank != 2) {
    x.tensor.rows = x.shape()[0];
    x.tensor.row_stride = x.tensor.cols = plan.stages[0].inputs;
  }
  py::ssize_t shape[kMostAxes] = {x.tensor.rows};
  for (int axis = 1; axis < rank; ++axis) shape[axis] = size(outputs, axis);
  Status status{};
  const auto kernel = [&](const Context& context, Tensor out) {
    out.rows = x.tensor.rows;
    out.row_stride = out.cols = plan.stages[plan.stage_count - 1].outputs;
    status = backend().predict(context, plan, {x.tensor, {}, nullptr, x.tensor.rows}, out).status;
  };
  py::object result = produce(plan.dtype, rank, shape, kernel, is_brief(plan, x.tensor.rows));
  return status == Status::ok ? result : py::none();
}

// Whether `update` can take these two as they are.
bool is_plain_update(py::handle weights, py::handle slopes) {
  const Argument parameter(weights), gradient(slopes);
  if (!parameter.is_flat_float() || !gradient.has_shape_of(parameter)) return false;
  const auto array = py::reinterpret_borrow<py::array>(weights);
  const auto distance = std::intptr_t(gradient.tensor.data) - std::intptr_t(parameter.tensor.data);
  return array.writeable() && std::abs(distance) >= array.nbytes();
}

// Whether all floats in these arrays are below `limit` in magnitude. None counts as no array.
py::object are_below(const py::sequence& arrays, double limit) {
  for (const py::object array : arrays) {
    if (array.is_none()) continue;
    const Argument x(array);
    if (!x.plain || (x.is_float() && !x.is_contiguous())) return py::none();
    if (!x.is_float()) continue;
    bool is_below;
    const auto scan = [&](const Context&) { is_below = cpu::are_below(x.tensor, limit); };
    Call call{py::none()};
    const bool is_short = x.tensor.rows * x.tensor.cols < 1 << 20;
    is_short ? call.run_briefly(scan) : call.run(scan);
    if (!is_below) return py::bool_(false);
  }
  return py::bool_(true);
}

// Copies contiguous arrays into `room`, one after another, or back from there.
void copy_all(const std::vector<py::array>& arrays, py::array room, bool back) {
  char* next = static_cast<char*>(room.mutable_data());
  const char* const end = next + room.nbytes();
  for (py::array array : arrays) {
    const py::ssize_t bytes = array.nbytes();
    if (!(array.flags() & py::array::c_style) || bytes > end - next)
      throw py::value_error("the arrays do not match their copy");
    std::memcpy(back ? array.mutable_data() : next, back ? next : array.data(), bytes);
    next += bytes;
  }
}

}  // namespace

void bind_shortcuts(py::module_& module) {
  module.def("try_dense", dense);
  module.def("try_activate", activate);
  module.def("try_bias_add", bias_add);
  module.def("try_column_sums", column_sums);
  module.def("try_loss", loss);
  module.def("try_predict", predict);
  module.def("try_are_below", are_below);
  module.def("copy_all", copy_all);
  module.def("is_plain_update", is_plain_update);
}

}  // namespace fastnn::bindings
