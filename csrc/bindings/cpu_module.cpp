// fastnn._cpu: the CPU back end, and its process-wide settings.
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "cpu/dispatch.h"
#include "cpu/threads.h"

PYBIND11_MODULE(_cpu, module) {
  using namespace fastnn;
  bindings::bind_ops(module);
  bindings::bind_network(module);
  bindings::bind_shortcuts(module);

  module.def("supported_isas", cpu::supported_isas);
  module.def("get_isa", cpu::current_isa);
  module.def("set_isa", cpu::select_isa);
  module.def("get_num_threads", cpu::thread_limit);
  module.def("set_num_threads", cpu::set_thread_limit);
  module.def("set_cpu_quota", cpu::set_cpu_quota);
  module.attr("has_openmp") = cpu::has_openmp();
}
