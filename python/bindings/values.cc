#include "python/bindings/values.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <fmt/format.h>
#include <numpy/arrayobject.h>

#include <cstring>

#include "python/bindings/dlpack.h"

namespace winnow::python {
namespace {

struct NumpyType {
  DType type;
  int number;
};

constexpr NumpyType kNumpyTypes[] = {
    {DType::kFloat32, NPY_FLOAT32},     {DType::kInt64, NPY_INT64},
    {DType::kInt32, NPY_INT32},         {DType::kBool, NPY_BOOL},
    {DType::kFloat16, NPY_HALF},        {DType::kFloat64, NPY_FLOAT64},
    {DType::kUint8, NPY_UINT8},         {DType::kInt8, NPY_INT8},
    {DType::kUint16, NPY_UINT16},       {DType::kInt16, NPY_INT16},
    {DType::kUint32, NPY_UINT32},       {DType::kUint64, NPY_UINT64},
    {DType::kInt64, NPY_LONGLONG},      {DType::kUint64, NPY_ULONGLONG},
    {DType::kComplex64, NPY_COMPLEX64}, {DType::kComplex128, NPY_COMPLEX128},
    {DType::kString, NPY_OBJECT},       {DType::kString, NPY_UNICODE},
    {DType::kString, NPY_STRING},       {DType::kString, NPY_VSTRING}};

// The types that the ml_dtypes package adds to NumPy.
struct AddedType {
  DType type;
  const char* name;
};

constexpr AddedType kAddedTypes[] = {{DType::kBFloat16, "bfloat16"},
                                     {DType::kFloat8E4M3FN, "float8_e4m3fn"},
                                     {DType::kFloat8E4M3FNUZ, "float8_e4m3fnuz"},
                                     {DType::kFloat8E5M2, "float8_e5m2"},
                                     {DType::kFloat8E5M2FNUZ, "float8_e5m2fnuz"},
                                     {DType::kFloat8E8M0, "float8_e8m0fnu"},
                                     {DType::kFloat4E2M1, "float4_e2m1fn"},
                                     {DType::kFloat6E2M3, "float6_e2m3fn"},
                                     {DType::kFloat6E3M2, "float6_e3m2fn"},
                                     {DType::kUint4, "uint4"},
                                     {DType::kInt4, "int4"},
                                     {DType::kUint2, "uint2"},
                                     {DType::kInt2, "int2"}};

nb::object checked(void* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

// NumPy's constructors take the reference over.
PyArray_Descr* give(nb::object dtype) {
  return reinterpret_cast<PyArray_Descr*>(dtype.release().ptr());
}

DType type_of(nb::handle array) {
  const int number = PyArray_TYPE(as_array(array));
  for (const NumpyType& known : kNumpyTypes)
    if (known.number == number) return known.type;
  const std::string name = to_text(array.attr("dtype").attr("name"));
  for (const AddedType& known : kAddedTypes)
    if (known.name == name) return known.type;
  throw InvalidArgument(fmt::format("ONNX has no element type for NumPy's {}", name));
}

int narrow_bits(DType type) {
  if (type == DType::kInt2 || type == DType::kUint2) return 2;
  if (type == DType::kFloat6E2M3 || type == DType::kFloat6E3M2) return 6;
  return type == DType::kInt4 || type == DType::kUint4 || type == DType::kFloat4E2M1 ? 4 : 0;
}

template <typename Change>
Tensor change_bytes(const Tensor& tensor, Change change) {
  Tensor changed(tensor.type(), tensor.extents());
  const auto* from = static_cast<const std::uint8_t*>(tensor.data());
  std::transform(from, from + tensor.size(), static_cast<std::uint8_t*>(changed.mutable_data()),
                 change);
  return changed;
}

bool only_zeros_and_ones(const Tensor& tensor) {
  constexpr std::int64_t kBlock = 64;
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.data());
  std::uint64_t seen[kBlock / 8] = {}, words[kBlock / 8], all = 0;
  std::int64_t at = 0;
  for (; at + kBlock <= tensor.size(); at += kBlock) {
    std::memcpy(words, bytes + at, kBlock);
    for (int i = 0; i < kBlock / 8; ++i) seen[i] |= words[i];
  }
  for (; at < tensor.size(); ++at) all |= bytes[at];
  for (const std::uint64_t word : seen) all |= word;
  return (all & 0xfefefefefefefefe) == 0;
}

// NumPy takes any byte but 0 as true (Pillow's masks hold 255), and ml_dtypes ignores spare bits.
Tensor in_canonical_form(Tensor tensor) {
  const DType type = tensor.type();
  if (type == DType::kBool && !only_zeros_and_ones(tensor))
    return change_bytes(tensor, [](std::uint8_t byte) { return byte != 0; });
  const int bits = narrow_bits(type);
  if (bits == 0) return tensor;
  const int sign = type == DType::kInt2 || type == DType::kInt4 ? 1 << (bits - 1) : 0;
  return change_bytes(
      tensor, [=](std::uint8_t byte) { return ((byte & ((1 << bits) - 1)) ^ sign) - sign; });
}

Tensor from_array(nb::handle given) {
  const DType type = type_of(given);
  Extents extents(PyArray_DIMS(as_array(given)),
                  PyArray_DIMS(as_array(given)) + PyArray_NDIM(as_array(given)));
  if (type == DType::kString) {
    Tensor strings(type, std::move(extents));
    std::string* next = strings.mutable_values<std::string>().data();
    const nb::object plain = checked(PyArray_View(as_array(given), nullptr, &PyArray_Type));
    for (const nb::handle item : plain.attr("ravel")().attr("tolist")()) *next++ = to_text(item);
    return strings;
  }
  nb::object array = nb::borrow(given);
  if (!PyArray_ISCARRAY_RO(as_array(given)))
    array = checked(PyArray_FromArray(as_array(given),
                                      PyArray_DescrFromType(PyArray_TYPE(as_array(given))),
                                      NPY_ARRAY_CARRAY_RO));
  return in_canonical_form({type, std::move(extents), PyArray_DATA(as_array(array)), hold(array)});
}

// From bool up to complex: a Python value may be converted upwards only.
std::size_t generality(char kind) {
  return std::string_view("bifc").find(kind == 'u' ? 'i' : kind == 'V' ? 'f' : kind);
}

bool is_integer(DType type) {
  return dtype_name(type).starts_with("int") || dtype_name(type).starts_with("uint");
}

// What NumPy raises for ragged lists or numbers out of range is a fault in the input.
bool blames_the_value(const nb::python_error& error) {
  return error.matches(PyExc_ValueError) || error.matches(PyExc_TypeError) ||
         error.matches(PyExc_OverflowError);
}

nb::object convert(nb::handle object, nb::object dtype = {}) {
  return checked(
      PyArray_FromAny(object.ptr(), give(std::move(dtype)), 0, 0, NPY_ARRAY_FORCECAST, nullptr));
}

// NumPy makes floats or objects of integers that int64 does not hold, such as [1, 2**63].
bool holds_only_integers(nb::handle objects) {
  for (const nb::handle item : objects.attr("flat"))
    if (!PyLong_Check(item.ptr()) && !PyArray_IsScalar(item.ptr(), Integer)) return false;
  return true;
}

// NumPy's cast would wrap an integer around, or make it infinite.
void expect_in_range(nb::handle integers, DType type) {
  const bool whole = is_integer(type);
  const nb::object limits =
      nb::module_::import_(std::ranges::count(kAddedTypes, type, &AddedType::type) > 0 ? "ml_dtypes"
                                                                                       : "numpy")
          .attr(whole ? "iinfo" : "finfo")(numpy_dtype(type));
  const auto bound = [&](const char* end) {
    const nb::object value = limits.attr(end);
    return whole ? nb::object(nb::int_(value)) : nb::object(nb::float_(value));
  };
  for (const char* end : {"min", "max"}) {
    const nb::int_ value(integers.attr(end)());
    if (value < bound("min") || value > bound("max"))
      throw InvalidArgument(
          fmt::format("{} is out of bounds for {}", to_text(nb::str(value)), dtype_name(type)));
  }
}

nb::object array_from_literal(nb::handle object, DType declared) {
  if (declared == DType::kString) return convert(object, numpy_dtype(DType::kString));
  nb::object array = convert(object);
  if (PyArray_IsScalar(object.ptr(), Generic) || nb::hasattr(object, "__array__")) return array;
  if (PyArray_SIZE(as_array(array)) == 0)
    return declared == DType::kUndefined ? array : convert(array, numpy_dtype(declared));

  char kind = PyArray_DESCR(as_array(array))->kind;
  if (kind == 'O' || (kind == 'f' && (declared == DType::kUndefined || is_integer(declared)))) {
    if (nb::object objects = convert(object, numpy_dtype(DType::kString));
        holds_only_integers(objects)) {
      array = std::move(objects);
      kind = 'i';
      if (declared == DType::kUndefined) declared = DType::kUint64;
    }
  }
  if (declared == DType::kUndefined) return array;
  const nb::object dtype = numpy_dtype(declared);
  auto* wanted = reinterpret_cast<PyArray_Descr*>(dtype.ptr());
  if (PyArray_EquivTypes(PyArray_DESCR(as_array(array)), wanted)) return array;
  if (generality(kind) > generality(is_integer(declared) ? 'i' : wanted->kind))
    throw InvalidArgument(fmt::format("this {} does not hold values of type {}",
                                      nb::inst_name(object).c_str(), dtype_name(declared)));
  if (kind == 'i' || kind == 'u') expect_in_range(array, declared);
  return convert(array, dtype);
}

Map to_map(nb::handle object, const ValueType& declared) {
  const nb::dict entries = nb::borrow<nb::dict>(object);
  Map map{to_tensor(entries.keys(), declared.key), to_tensor(entries.values(), declared.element)};
  if (map.keys.rank() != 1 || map.values.rank() != 1)
    throw InvalidArgument("a map's keys and values must be scalars");
  return map;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }

nb::object numpy_dtype(DType type) {
  for (const NumpyType& known : kNumpyTypes)
    if (known.type == type) return checked(PyArray_DescrFromType(known.number));
  for (const AddedType& known : kAddedTypes) {
    if (known.type != type) continue;
    const nb::object package = nb::steal(PyImport_ImportModule("ml_dtypes"));
    if (package) return checked(PyArray_DescrFromTypeObject(package.attr(known.name).ptr()));
    nb::chain_error(PyExc_ImportError, "NumPy needs the ml_dtypes package for %s", known.name);
    throw nb::python_error();
  }
  throw InvalidArgument("the element type is undefined");
}

Tensor to_tensor(nb::handle object, DType declared) {
  if (is_array(object)) return from_array(object);
  if (nb::hasattr(object, "__dlpack__")) return in_canonical_form(import_host_tensor(object));
  try {
    return from_array(array_from_literal(object, declared));
  } catch (const nb::python_error& error) {
    if (!blames_the_value(error)) throw;
    throw InvalidArgument(to_text(nb::str(error.value())));
  }
}

Tensor dense(const Tensor& start, std::span<const std::int64_t> strides) {
  const nb::object bytes = nb::module_::import_("numpy").attr("dtype")(
      fmt::format("V{}", dtype_size(start.type())).c_str());
  const nb::object view =
      checked(PyArray_NewFromDescr(&PyArray_Type, give(bytes), start.rank(), start.extents().data(),
                                   strides.data(), const_cast<void*>(start.data()), 0, nullptr));
  const nb::object copy = checked(PyArray_NewCopy(as_array(view), NPY_CORDER));
  return {start.type(), start.extents(), PyArray_DATA(as_array(copy)), hold(copy)};
}

Value to_value(nb::handle object, const ValueType& declared) {
  if (object.is_none()) return {};
  if (nb::isinstance<nb::dict>(object)) return to_map(object, declared);
  const bool is_list = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
  if (declared.kind != ValueKind::kSequence || !is_list) return to_tensor(object, declared.element);
  Sequence sequence{declared.element};
  for (const nb::handle item : object)
    sequence.items.push_back(to_value(item, {.element = declared.element, .key = declared.key}));
  return sequence;
}

NamedValue to_input(nb::handle name, nb::handle object, std::span<const PortInfo> ports) {
  static const ValueType kUnknown;
  NamedValue input{to_text(name)};
  const auto port = std::find_if(ports.begin(), ports.end(),
                                 [&](const PortInfo& known) { return known.name == input.name; });
  try {
    input.value = to_value(object, port == ports.end() ? kUnknown : port->type);
  } catch (Error& error) {
    error.add_context(fmt::format("input '{}'", input.name));
    throw;
  } catch (const nb::python_error& error) {
    if (!blames_the_value(error)) throw;
    throw InvalidArgument(
        fmt::format("input '{}': {}", input.name, to_text(nb::str(error.value()))));
  }
  return input;
}

std::vector<NamedValue> to_inputs(const nb::dict& feeds, std::span<const PortInfo> ports) {
  std::vector<NamedValue> inputs;
  inputs.reserve(feeds.size());
  for (const auto [name, object] : feeds) inputs.push_back(to_input(name, object, ports));
  return inputs;
}

nb::object to_array(const Tensor& tensor) {
  const auto make = [&](const void* data) {
    return checked(PyArray_NewFromDescr(
        &PyArray_Type, give(numpy_dtype(tensor.type())), tensor.rank(), tensor.extents().data(),
        nullptr, const_cast<void*>(data), data == nullptr ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  };
  if (tensor.type() == DType::kString) {
    const nb::object array = make(nullptr);
    auto** next = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
    for (const std::string& text : tensor.values<std::string>())
      Py_XDECREF(std::exchange(*next++, to_str(text).release().ptr()));
    return array;
  }
  // Other readers of ml_dtypes' bytes expect the spare bits to be zero.
  const int mask = (1 << narrow_bits(tensor.type())) - 1;
  const Tensor masked =
      mask == 0 ? Tensor() : change_bytes(tensor, [=](std::uint8_t byte) { return byte & mask; });
  const Tensor& elements = mask == 0 ? tensor : masked;
  const nb::object array = make(elements.data());
  nb::capsule base(new std::shared_ptr<void>(elements.owner()),
                   [](void* owner) noexcept { delete static_cast<std::shared_ptr<void>*>(owner); });
  if (PyArray_SetBaseObject(as_array(array), base.release().ptr()) < 0) throw nb::python_error();
  return array;
}

nb::object to_python(const Value& value) {
  if (value.kind() == ValueKind::kTensor) return to_array(value.tensor());
  if (value.kind() == ValueKind::kNone) return nb::none();
  if (value.kind() == ValueKind::kSequence) {
    nb::list items;
    for (const Value& item : value.sequence().items) items.append(to_python(item));
    return items;
  }
  const Map& map = value.map();
  nb::dict entries;
  if (map.keys.size() == 0) return entries;
  const nb::list keys(to_array(map.keys).attr("tolist")());
  const nb::list values(to_array(map.values).attr("tolist")());
  for (std::size_t i = 0; i < keys.size(); ++i) entries[keys[i]] = values[i];
  return entries;
}

std::string to_text(nb::handle text) {
  if (nb::isinstance<nb::bytes>(text)) {
    const auto bytes = nb::borrow<nb::bytes>(text);
    return {bytes.c_str(), bytes.size()};
  }
  if (!nb::isinstance<nb::str>(text))
    throw InvalidArgument(
        fmt::format("expected a string, but got {}", nb::inst_name(text).c_str()));
  Py_ssize_t size = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size))
    return {utf8, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return to_text(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
}

std::string to_path(nb::handle text) {
  std::string path = to_text(text);
  if (path.find('\0') != std::string::npos) throw InvalidArgument("the path holds a null byte");
  return path;
}

void raise_error(const char* class_name, std::string_view message) {
  const nb::object type = nb::module_::import_("winnow._errors").attr(class_name);
  PyErr_SetObject(type.ptr(), type(readable(message)).ptr());
  throw nb::python_error();
}

void refuse_arguments(std::string_view signature) {
  raise_error("InvalidType", fmt::format("expected {}", signature));
}

nb::str to_str(std::string_view text) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape")));
}

nb::str readable(std::string_view text) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")));
}

std::shared_ptr<void> hold(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

}  // namespace winnow::python
