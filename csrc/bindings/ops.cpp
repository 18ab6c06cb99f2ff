// Single operations.
#include <cstdint>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/call.h"

namespace fastnn::bindings {
namespace {

// Binds a member of Backend whose arguments all have casters, with `place` for its Context.
template <class... Args>
void bind(py::module_& module, const char* name, void (*Backend::*entry)(const Context&, Args...)) {
  module.def(name, [entry](py::handle place, Args... args) {
    Call(place).run([&](const Context& context) { (backend().*entry)(context, args...); });
  });
}

void multiply(py::handle place, const Tensor& a, const Tensor& b, const Tensor& bias,
              const Tensor& out, Activation activation, Precision precision) {
  if (is_curve(activation)) throw py::value_error("a product cannot apply this activation");
  Call(place).run([&](const Context& context) {
    backend().multiply(context, {a, b, bias, out, activation, precision});
  });
}

void update(py::handle place, const Optimizer& optimizer, const Tensor& parameter,
            const Tensor& gradient, double scale, const std::vector<Tensor>& slots) {
  if (int(slots.size()) != slot_count(optimizer.rule)) throw py::value_error("wrong slot count");
  Call(place).run([&](const Context& context) {
    backend().update(context, optimizer, parameter, gradient, scale, slots.data());
  });
}

}  // namespace

void bind_ops(py::module_& module) {
  module.def("multiply", multiply);
  module.def("update", update);
  bind(module, "bias_add", &Backend::bias_add);
  bind(module, "column_sums", &Backend::column_sums);
  bind(module, "activate", &Backend::activate);
  bind(module, "softmax", &Backend::softmax);
  bind(module, "loss", &Backend::loss);

  module.def("address", [](const Tensor& t) { return reinterpret_cast<std::uintptr_t>(t.data); });
  module.def("is_curve", [](Activation activation) { return is_curve(activation); });
  module.def("clipping_scale",
             [](double norm, double limit) { return math::clipping_scale(norm, limit); });
  module.def("slot_count", [](Rule rule) { return slot_count(rule); });
  py::list activations;
  for (const auto& entry : kActivations) activations.append(entry.first);
  module.attr("activations") = py::tuple(activations);
}

}  // namespace fastnn::bindings
