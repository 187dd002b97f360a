// The parts of winnow._native. A new file in this folder is built; module.cc calls its bind_*.
#pragma once

#include <nanobind/nanobind.h>

namespace winnow::python {

namespace nb = nanobind;

void import_numpy();

void bind_builder(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_diff(nb::module_& module);
void bind_run_control(nb::module_& module);
void bind_session(nb::module_& module);
void bind_tensor_session(nb::module_& module);

}  // namespace winnow::python
