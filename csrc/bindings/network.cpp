// Whole networks: building one, and running its plan.
#include "engine/network.h"

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/call.h"

namespace fastnn::bindings {
namespace {

using Tensors = std::vector<Tensor>;
using Report = std::tuple<const char*, double, Index>;

// `features` is an array, or compressed rows: (values, columns, row starts, width, longest row).
Examples make_examples(py::handle features, const Tensor& targets = {}, const Tensor& subset = {},
                       std::optional<std::uint64_t> seed = {}) {
  Examples examples{{}, targets, static_cast<const Index*>(subset.data)};
  if (py::isinstance<py::tuple>(features)) {
    const auto [values, columns, starts, width, longest] =
        features.cast<std::tuple<Tensor, py::array, Tensor, Index, Index>>();
    examples.features = {values.data, values.dtype, starts.cols - 1, width, 0, 0};
    examples.compression = {static_cast<const Index*>(starts.data),
                            static_cast<const std::int32_t*>(columns.data()), longest};
  } else {
    examples.features = to_tensor(features);
  }
  examples.count = subset.data ? subset.cols : examples.features.rows;
  if (seed) examples.order = math::make_permutation(examples.count, *seed);
  return examples;
}

// Runs a member of Backend that returns an Outcome.
template <class Entry, class... Args>
Report run(Call&& call, Entry entry, const Plan& plan, const Examples& examples,
           const Args&... args) {
  if (examples.features.cols != plan.stages[0].inputs || examples.count < 1) {
    throw py::value_error("the features do not match the network");
  }
  Outcome outcome{};
  call.run([&](const Context& context) { outcome = entry(context, plan, examples, args...); });
  constexpr const char* kStatus[] = {"ok", "interrupted", "bad_features", "diverged"};
  return {kStatus[int(outcome.status)], outcome.loss, outcome.correct};
}

Report predict(const Network& network, py::handle place, const Tensors& parameters,
               py::handle features, const Tensor& out) {
  return run(Call(place), backend().predict, network.plan(parameters), make_examples(features),
             out);
}

Report evaluate(const Network& network, py::handle place, const Tensors& parameters,
                py::handle features, const Tensor& targets, const Tensor& subset, Loss loss,
                bool accuracy) {
  return run(Call(place), backend().evaluate, network.plan(parameters),
             make_examples(features, targets, subset), Objective{loss, accuracy});
}

Report train(const Network& network, py::handle place, const Tensors& parameters,
             py::handle features, const Tensor& targets, const Tensor& subset, Loss loss,
             bool accuracy, std::optional<std::uint64_t> seed, Index batch_size,
             const Optimizer& optimizer, const std::vector<Tensors>& slots, py::handle progress) {
  const Examples examples = make_examples(features, targets, subset, seed);
  Training training{least(batch_size, examples.count), optimizer, {}};
  training.full_batch_size = batch_size;
  for (int s = 0; s < slot_count(optimizer.rule); ++s) {
    training.slots[s] = network.plan(slots.at(s)).parameters;
  }
  Call call(place, progress);
  if (progress.is_none()) call.defer_signals();  // only a caller that follows it can undo it
  return run(std::move(call), backend().train, network.plan(parameters), examples,
             Objective{loss, accuracy}, training);
}

Report forward(const Network& network, py::handle place, const Tensors& parameters,
               py::handle features, const Tensors& values) {
  return run(Call(place), backend().forward, network.plan(parameters), make_examples(features),
             values.data());
}

void backward(const Network& network, py::handle place, const Tensors& parameters,
              const Tensors& values, const Tensor& gradient, const Tensors& gradients,
              const Tensor& input_gradient) {
  const Plan plan = network.plan(parameters);
  const Tensor* outputs = network.plan(gradients).parameters;
  Call(place).run([&](const Context& context) {
    backend().backward(context, plan, values.data(), gradient, outputs, input_gradient);
  });
}

// Positions `first` to `last` of the order in which train visits `count` rows.
py::array_t<Index> shuffled(Index count, std::uint64_t seed, Index first, Index last) {
  if (first < 0 || first > last || last > count) throw py::index_error("positions out of range");
  const math::Permutation order = math::make_permutation(count, seed);
  py::array_t<Index> rows(last - first);
  Index* out = rows.mutable_data();
  for (Index position = first; position < last; ++position) *out++ = permute(order, position);
  return rows;
}

}  // namespace

void bind_network(py::module_& module) {
  py::class_<Network>(module, "Network", py::module_local())
      .def(py::init<Index, DType, Precision>())
      .def("add_dense", &Network::add_dense)
      .def("add_activation", &Network::add_activation)
      .def("add_softmax", &Network::add_softmax)
      .def("add_rescaling", &Network::add_rescaling)
      .def("widths", &Network::widths)
      .def("predict", predict)
      .def("evaluate", evaluate)
      .def("train", train)
      .def("forward", forward)
      .def("backward", backward);
  module.def("shuffled", shuffled);
}

}  // namespace fastnn::bindings
