// Whole networks: building one, and running its plan.
#include "engine/network.h"

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/call.h"

namespace fastnn::bindings {
namespace {

using Tensors = std::vector<Tensor>;
using Report = py::tuple;

// `features` is an array, or compressed rows: (values, columns, row starts, width, longest row).
Examples make_examples(py::handle features) {
  Examples examples{};
  if (py::isinstance<py::tuple>(features)) {
    const auto [values, columns, starts, width, longest] =
        features.cast<std::tuple<Tensor, py::array, Tensor, Index, Index>>();
    examples.features = {values.data, values.dtype, starts.cols - 1, width, 0, 0};
    examples.compression = {static_cast<const Index*>(starts.data),
                            static_cast<const std::int32_t*>(columns.data()), longest};
  } else {
    examples.features = to_tensor(features);
  }
  examples.count = examples.features.rows;
  return examples;
}

// `rows` is (features, targets, weights, subset).
Examples labelled_examples(py::handle rows) {
  const auto [features, targets, weights, subset] =
      rows.cast<std::tuple<py::object, Tensor, Tensor, Tensor>>();
  Examples examples = make_examples(features);
  examples.targets = targets;
  examples.weights = weights;
  examples.subset = static_cast<const Index*>(subset.data);
  if (subset.data) examples.count = subset.cols;
  return examples;
}

void require_match(const Plan& plan, const Examples& examples) {
  if (examples.features.cols != plan.stages[0].inputs || examples.count < 1) {
    throw py::value_error("the features do not match the network");
  }
}

// The last status, and then the sums of each outcome.
Report report(std::span<const Outcome> outcomes) {
  constexpr const char* kStatus[] = {"ok", "interrupted", "bad_features", "diverged"};
  Report fields(1 + 6 * outcomes.size());
  std::size_t next = 0;
  fields[next++] = kStatus[int(outcomes.back().status)];
  for (const auto& [status, s] : outcomes) {
    for (double sum : {s.loss + s.penalty, s.correct, s.squared_error, s.absolute_error,
                       s.gradient_norm, s.loss})
      fields[next++] = sum;
  }
  return fields;
}

// Runs a member of Backend that returns an Outcome.
template <class Entry, class... Args>
Report run(Call&& call, Entry entry, const Plan& plan, const Examples& examples,
           const Args&... args) {
  require_match(plan, examples);
  Outcome outcome{};
  call.run([&](const Context& context) { outcome = entry(context, plan, examples, args...); });
  return report({&outcome, 1});
}

Report predict(const Network& network, py::handle place, const Tensors& parameters,
               py::handle features, const Tensor& out) {
  return run(Call(place), backend().predict, network.plan(parameters), make_examples(features),
             out);
}

Report evaluate(const Network& network, py::handle place, const Tensors& parameters,
                py::handle rows, const Objective& objective) {
  return run(Call(place), backend().evaluate, network.plan(parameters), labelled_examples(rows),
             objective);
}

// Each of the `passes` goes on from the one before, with the next seed.
Report train(const Network& network, py::handle place, const Tensors& parameters, py::handle rows,
             const Objective& objective, std::optional<std::uint64_t> seed, std::uint64_t noise,
             Index batch_size, const Optimizer& optimizer, const Tensor& schedule, double clip_norm,
             const std::vector<Tensors>& slots, py::handle own_loss, py::handle progress,
             Index passes) {
  Examples examples = labelled_examples(rows);
  Plan plan = network.plan(parameters, noise);
  require_match(plan, examples);
  const Index steps = ceil_div(examples.count, least(batch_size, examples.count));
  Training training{least(batch_size, examples.count), optimizer, {}, batch_size, clip_norm};
  if (schedule.data && (schedule.dtype != DType::float64 || schedule.row_stride != 3 ||
                        schedule.cols != 3 || schedule.rows < passes * steps)) {
    throw py::value_error("the schedule does not match the steps");
  }
  training.optimizer.schedule = static_cast<const Scheduled*>(schedule.data);
  for (int s = 0; s < slot_count(optimizer.rule); ++s) {
    training.slots[s] = network.plan(slots.at(s)).parameters;
  }
  Call call(place, progress);
  if (progress.is_none()) call.defer_signals();  // only a caller that follows it can undo it
  py::object function;
  if (objective.loss == Loss::own) {
    OwnLoss& arrays = training.own_loss;
    unpack(own_loss, function, arrays.rows, arrays.predictions, arrays.gradient);
    call.set_own_loss(function);
  }
  std::vector<Outcome> outcomes;
  call.run([&](const Context& context) {
    do {
      if (seed) examples.order = math::make_permutation(examples.count, *seed + outcomes.size());
      outcomes.push_back(backend().train(context, plan, examples, objective, training));
      plan.noise += steps;
      training.optimizer.steps_taken += steps;
      if (schedule.data) training.optimizer.schedule += steps;
    } while (Index(outcomes.size()) < passes && outcomes.back().status == Status::ok);
  });
  return report(outcomes);
}

Report forward(const Network& network, py::handle place, const Tensors& parameters,
               py::handle features, const Tensors& values, std::uint64_t noise) {
  return run(Call(place), backend().forward, network.plan(parameters, noise),
             make_examples(features), values.data());
}

void backward(const Network& network, py::handle place, const Tensors& parameters,
              const Tensors& values, const Tensor& gradient, const Tensors& gradients,
              const Tensor& input_gradient, std::uint64_t noise) {
  const Plan plan = network.plan(parameters, noise);
  const Tensor* outputs = network.like_parameters(gradients);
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
      .def("add_dropout", &Network::add_dropout)
      .def("add_normalization", &Network::add_normalization, py::keep_alive<1, 2>())
      .def("add_layer_normalization", &Network::add_layer_normalization)
      .def("add_embedding", &Network::add_embedding, py::keep_alive<1, 5>())
      .def("widths", &Network::widths)
      .def("predict", predict)
      .def("evaluate", evaluate)
      .def("train", train)
      .def("forward", forward)
      .def("backward", backward);
  module.def("shuffled", shuffled);
}

}  // namespace fastnn::bindings
