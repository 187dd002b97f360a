// Python objects to winnow's values and back. All of it needs the GIL.
#pragma once

#include <span>

#include "python/bindings/bindings.h"
#include "winnow/session.h"

namespace winnow::python {

// A dense NumPy array or host DLPack tensor is used in place. Anything else that np.asarray takes
// is converted, to `declared` where it has no element type of its own.
Tensor to_tensor(nb::handle object, DType declared = DType::kUndefined);

// Also None, a list for a sequence, and a dict for a map.
Value to_value(nb::handle object, const ValueType& declared = {});

// A dict of feeds by name.
std::vector<NamedValue> to_inputs(const nb::dict& feeds, std::span<const PortInfo> ports);
NamedValue to_input(nb::handle name, nb::handle object, std::span<const PortInfo> ports);

// The array shares the tensor's elements, and is writable.
nb::object to_array(const Tensor& tensor);
nb::object to_python(const Value& value);

bool is_array(nb::handle object);
nb::object numpy_dtype(DType type);

// A dense copy of elements that lie `strides` bytes apart.
Tensor dense(const Tensor& start, std::span<const std::int64_t> strides);

// Text that need not be valid UTF-8. The first two round-trip it; the third is for showing.
std::string to_text(nb::handle text);
nb::str to_str(std::string_view text);
nb::str readable(std::string_view text);

std::string to_path(nb::handle text);

// One of the classes in winnow._errors that C++ lacks.
[[noreturn]] void raise_error(const char* class_name, std::string_view message);

// For a public class's last overload, in place of nanobind's TypeError, which is no winnow.Error.
[[noreturn]] void refuse_arguments(std::string_view signature);

// Keeps the object alive. It may be dropped without the GIL.
std::shared_ptr<void> hold(nb::handle object);

}  // namespace winnow::python
