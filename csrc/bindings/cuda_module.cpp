// fastnn._cuda: the CUDA back end. Importing it makes no CUDA call.
#include <utility>

#include "bindings/bindings.h"
#include "cuda/cards.h"

PYBIND11_MODULE(_cuda, module) {
  using namespace fastnn;
  bindings::bind_ops(module);
  bindings::bind_network(module);

  module.def("versions", [] {
    const cuda::Versions found = cuda::versions();
    return std::pair(found.runtime, found.driver);
  });
  module.def("card_count", cuda::card_count);
  module.def("describe_card", cuda::describe_card);
}
