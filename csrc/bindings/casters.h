// How arrays, names and optimizer settings cross from Python into plan types. Nothing is copied.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "plan/plan.h"

namespace fastnn::bindings {

namespace py = pybind11;

std::optional<DType> find_dtype(const py::dtype& dtype);

// Reads None, a NumPy array or a CuPy array. An array of more than
// two dimensions must be contiguous, and its leading dimensions become rows.
Tensor to_tensor(py::handle array);

template <class Enum>
using Name = std::pair<std::string_view, Enum>;

inline constexpr Name<Activation> kActivations[] = {
#define FASTNN_ENTRY(name, Formula) {#name, Activation::name},
    FASTNN_ACTIVATIONS(FASTNN_ENTRY)
#undef FASTNN_ENTRY
};
inline constexpr Name<DType> kDTypes[] = {{"float32", DType::float32}, {"float64", DType::float64}};
inline constexpr Name<Loss> kLosses[] = {{"cross_entropy", Loss::cross_entropy},
                                         {"binary_crossentropy", Loss::binary_crossentropy},
                                         {"perceptron", Loss::perceptron},
                                         {"mse", Loss::mse},
                                         {"mae", Loss::mae},
                                         {"huber", Loss::huber},
                                         {"poisson", Loss::poisson},
                                         {"own", Loss::own}};
inline constexpr Name<Transform> kTransforms[] = {{"none", Transform::none},
                                                  {"log", Transform::log},
                                                  {"log1p", Transform::log1p},
                                                  {"sqrt", Transform::sqrt}};
inline constexpr Name<Precision> kPrecisions[] = {
    {"full", Precision::full}, {"tf32", Precision::tf32}, {"bf16", Precision::bf16}};
inline constexpr Name<Rule> kRules[] = {{"sgd", Rule::sgd},           {"momentum", Rule::momentum},
                                        {"nesterov", Rule::nesterov}, {"rmsprop", Rule::rmsprop},
                                        {"adam", Rule::adam},         {"adamw", Rule::adamw},
                                        {"store", Rule::store}};

template <class Enum, const auto& kNames>
struct NameCaster {
  PYBIND11_TYPE_CASTER(Enum, py::detail::const_name("str"));
  bool load(py::handle source, bool) {
    const auto wanted = source.cast<std::string_view>();
    for (const auto& [name, meaning] : kNames) {
      value = meaning;
      if (name == wanted) return true;
    }
    return false;
  }
};

template <class... Fields>
void unpack(py::handle tuple, Fields&... fields) {
  std::tie(fields...) = tuple.cast<std::tuple<Fields...>>();
}

}  // namespace fastnn::bindings

namespace pybind11::detail {

#define FASTNN_BY_NAME(Enum, names) \
  template <>                       \
  struct type_caster<fastnn::Enum>  \
      : fastnn::bindings::NameCaster<fastnn::Enum, fastnn::bindings::names> {}
FASTNN_BY_NAME(Activation, kActivations);
FASTNN_BY_NAME(DType, kDTypes);
FASTNN_BY_NAME(Loss, kLosses);
FASTNN_BY_NAME(Precision, kPrecisions);
FASTNN_BY_NAME(Rule, kRules);
FASTNN_BY_NAME(Transform, kTransforms);
#undef FASTNN_BY_NAME

template <>
struct type_caster<fastnn::Tensor> {
  PYBIND11_TYPE_CASTER(fastnn::Tensor, const_name("Array"));
  bool load(handle source, bool) {
    value = fastnn::bindings::to_tensor(source);
    return true;
  }
};

#define FASTNN_BY_FIELDS(Type, ...)                          \
  template <>                                                \
  struct type_caster<fastnn::Type> {                         \
    PYBIND11_TYPE_CASTER(fastnn::Type, const_name("tuple")); \
    bool load(handle source, bool) {                         \
      value = {};                                            \
      fastnn::bindings::unpack(source, __VA_ARGS__);         \
      return true;                                           \
    }                                                        \
  }
FASTNN_BY_FIELDS(Objective, value.loss, value.delta, value.accuracy, value.errors);
FASTNN_BY_FIELDS(Optimizer, value.rule, value.learning_rate, value.beta1, value.beta2,
                 value.epsilon, value.weight_decay, value.steps_taken);
FASTNN_BY_FIELDS(Penalty, value.l1, value.l2);
#undef FASTNN_BY_FIELDS

}  // namespace pybind11::detail
