// fastnn._cuda: the CUDA back end. Importing it makes no CUDA call.
#include <utility>
#include <vector>

#include "bindings/bindings.h"
#include "bindings/call.h"
#include "cuda/cards.h"
#include "cuda/copies.h"

PYBIND11_MODULE(_cuda, module) {
  using namespace fastnn;
  bindings::bind_ops(module);
  bindings::bind_network(module);

  module.def("copy_all", [](pybind11::handle place, const std::vector<Tensor>& arrays,
                            const Tensor& room, bool back) {
    bindings::Call(place).run(
        [&](const Context& context) { cuda::copy_all(context, arrays, room, back); });
  });
  module.def("versions", [] {
    const cuda::Versions found = cuda::versions();
    return std::pair(found.runtime, found.driver);
  });
  module.def("card_count", cuda::card_count);
  module.def("describe_card", cuda::describe_card);
}
