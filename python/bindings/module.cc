#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "python/bindings/values.h"
#include "winnow/session.h"

namespace winnow::python {
namespace {

const char* class_name(const Error& error) {
  if (dynamic_cast<const InvalidModel*>(&error) != nullptr) return "InvalidModel";
  if (dynamic_cast<const InvalidArgument*>(&error) != nullptr) return "InvalidArgument";
  if (dynamic_cast<const LimitExceeded*>(&error) != nullptr) return "LimitExceeded";
  if (dynamic_cast<const Cancelled*>(&error) != nullptr) return "Cancelled";
  if (dynamic_cast<const ResourceExhausted*>(&error) != nullptr) return "ResourceExhausted";
  if (dynamic_cast<const DeviceError*>(&error) != nullptr) return "DeviceError";
  return "Error";
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("winnow._errors").attr(class_name(error));
    const nb::object raised =
        type(readable(error.what()), readable(error.node()), readable(error.op()), error.value());
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace winnow::python

NB_MODULE(_native, module) {
  using namespace winnow::python;
  // Objects that a daemon thread or a traceback holds at exit are no leak to warn users of.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  import_numpy();
  module.attr("version") = winnow::version();

  bind_builder(module);
  bind_cuda(module);
  bind_run_control(module);
  bind_session(module);
  bind_tensor_session(module);
  bind_diff(module);
}
