#include "cpu/dispatch.h"

#include <atomic>
#include <stdexcept>

#include "plan/backend.h"

namespace fastnn {
namespace cpu {

#define FASTNN_DECLARE(isa)       \
  namespace isa##_float {         \
    extern const Backend kernels; \
  }                               \
  namespace isa##_double {        \
    extern const Backend kernels; \
  }
#define FASTNN_BUILD(isa) {#isa, &isa##_float::kernels, &isa##_double::kernels}

#ifdef __x86_64__
FASTNN_DECLARE(baseline)
FASTNN_DECLARE(avx2)
FASTNN_DECLARE(avx512)
#else
FASTNN_DECLARE(neon)
#endif

namespace {

struct Build {
  const char* name;
  const Backend *float32, *float64;
};

// These checks match the compiler flags in CMakeLists.txt.
std::vector<Build> find_builds() {
#ifdef __x86_64__
  __builtin_cpu_init();
  std::vector<Build> builds{FASTNN_BUILD(baseline)};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi"))
    return builds;
  builds.push_back(FASTNN_BUILD(avx2));
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    builds.push_back(FASTNN_BUILD(avx512));
  }
  return builds;
#else
  return {FASTNN_BUILD(neon)};
#endif
}

// Never destroyed: a daemon thread may still be in a call when the process exits.
const std::vector<Build>& kBuilds = *new std::vector<Build>(find_builds());
std::atomic<const Build*> selected{&kBuilds.back()};

// Every entry's dtype is that of its first plan, product or tensor.
template <class First, class... Rest>
DType dtype_of(const First& first, const Rest&... rest) {
  if constexpr (requires { first.dtype; }) {
    return first.dtype;
  } else if constexpr (requires { first.out; }) {
    return first.out.dtype;
  } else {
    return dtype_of(rest...);
  }
}

template <auto kEntry, class Result, class... Args>
Result forward_call(Args... args) {
  const Build& build = *selected;
  const Backend* kernels = dtype_of(args...) == DType::float32 ? build.float32 : build.float64;
  return (kernels->*kEntry)(args...);
}

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Build& build : kBuilds) names.push_back(build.name);
  return names;
}

std::string current_isa() { return selected.load()->name; }

void select_isa(const std::string& name) {
  for (const Build& build : kBuilds) {
    if (name == build.name) {
      selected = &build;
      return;
    }
  }
  throw std::invalid_argument("this machine does not run the instruction set '" + name + "'");
}

}  // namespace cpu

const Backend& backend() {
#define FASTNN_FORWARD(entry) .entry = cpu::forward_call<&Backend::entry>
  static const Backend table{
      FASTNN_FORWARD(multiply), FASTNN_FORWARD(bias_add), FASTNN_FORWARD(column_sums),
      FASTNN_FORWARD(activate), FASTNN_FORWARD(softmax),  FASTNN_FORWARD(loss),
      FASTNN_FORWARD(update),   FASTNN_FORWARD(predict),  FASTNN_FORWARD(evaluate),
      FASTNN_FORWARD(train),    FASTNN_FORWARD(forward),  FASTNN_FORWARD(backward)};
  return table;
}

}  // namespace fastnn
