// The part of an extension module that is the same for every back end. python/fastnn/_cpu.pyi
// gives the signatures.
#pragma once

#include <pybind11/pybind11.h>

namespace fastnn::bindings {

void bind_ops(pybind11::module_& module);
void bind_network(pybind11::module_& module);

// For NumPy arrays, so for the CPU alone.
void bind_shortcuts(pybind11::module_& module);

}  // namespace fastnn::bindings
