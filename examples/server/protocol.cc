#include "protocol.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

namespace server {
namespace {

using nlohmann::json;
using std::int64_t;
using winnow::DType;
using winnow::Tensor;

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw winnow::InvalidArgument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Nothing, where the JSON value is not one that a `T` holds.
template <typename T>
std::optional<T> element_from(const json& value) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string>) {
    if (std::is_same_v<T, bool> ? value.is_boolean() : value.is_string()) return value.get<T>();
  } else if constexpr (std::is_floating_point_v<T>) {
    if (value.is_number() && std::isfinite(value.get<T>())) return value.get<T>();
  } else if (value.is_number_unsigned()) {
    if (std::in_range<T>(value.get<std::uint64_t>())) return value.get<T>();
  } else if (value.is_number_integer()) {
    if (std::in_range<T>(value.get<int64_t>())) return value.get<T>();
  }
  return std::nullopt;
}

template <typename T>
void read_json(const std::vector<const json*>& values, Tensor& tensor) {
  const std::span<T> elements = tensor.mutable_values<T>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::optional<T> element = element_from<T>(*values[i]);
    if (!element) refuse("element {} does not fit its datatype", i);
    elements[i] = std::move(*element);
  }
}

template <typename T>
void write_json(const Tensor& tensor, json::array_t& values) {
  for (const T& element : tensor.values<T>()) {
    if constexpr (std::is_floating_point_v<T>) {
      if (!std::isfinite(element)) refuse("JSON cannot hold {}: ask for binary data", element);
    }
    values.emplace_back(element);
  }
}

struct Datatype {
  std::string_view name;
  DType type;

  // Null for the types that travel only as binary data.
  void (*read)(const std::vector<const json*>&, Tensor&) = nullptr;
  void (*write)(const Tensor&, json::array_t&) = nullptr;
};

template <typename T>
constexpr Datatype datatype(std::string_view name) {
  return {name, winnow::kDTypeOf<T>, read_json<T>, write_json<T>};
}

constexpr Datatype kDatatypes[] = {
    datatype<bool>("BOOL"),
    datatype<std::uint8_t>("UINT8"),
    datatype<std::uint16_t>("UINT16"),
    datatype<std::uint32_t>("UINT32"),
    datatype<std::uint64_t>("UINT64"),
    datatype<std::int8_t>("INT8"),
    datatype<std::int16_t>("INT16"),
    datatype<std::int32_t>("INT32"),
    datatype<int64_t>("INT64"),
    {"FP16", DType::kFloat16},
    {"BF16", DType::kBFloat16},
    datatype<float>("FP32"),
    datatype<double>("FP64"),
    datatype<std::string>("BYTES"),
};

const Datatype& datatype_named(const std::string& name) {
  const auto found = std::ranges::find(kDatatypes, name, &Datatype::name);
  if (found == std::end(kDatatypes)) refuse("there is no datatype '{}'", name);
  return *found;
}

const Datatype& datatype_of(DType type) {
  const auto found = std::ranges::find(kDatatypes, type, &Datatype::type);
  if (found == std::end(kDatatypes))
    throw winnow::InvalidModel(
        fmt::format("the protocol has no datatype for {}", winnow::dtype_name(type)));
  return *found;
}

// Names the part of a message that an error concerns.
void within(const std::string& part, const std::function<void()>& body) {
  try {
    body();
  } catch (const json::exception& error) {
    refuse("{}: {}", part, error.what());
  } catch (winnow::Error& error) {
    error.add_context(part);
    throw;
  }
}

// These give references, since copying JSON recurses as deep as the sender nested it.
const json::array_t& list_at(const json& object, const char* key) {
  if (!object.at(key).is_array()) refuse("'{}' must be a list", key);
  return object.at(key).get_ref<const json::array_t&>();
}

const json& parameters_of(const json& object) {
  static const json kNone = json::object();
  const json& parameters = object.contains("parameters") ? object.at("parameters") : kNone;
  for (const char* extension : {"classification", "shared_memory_region"})
    if (parameters.contains(extension)) refuse("parameter '{}' is not supported", extension);
  return parameters;
}

int64_t size_from(const json& value) {
  const std::optional<int64_t> size = element_from<int64_t>(value);
  if (!size || *size < 0) refuse("a size must be a whole number, and not negative");
  return *size;
}

// Data may be flat, or nested as its shape is.
void flatten(const json::array_t& list, std::size_t depth_left, std::vector<const json*>& values) {
  for (const json& item : list) {
    if (item.is_array() && depth_left > 1) {
      flatten(item.get_ref<const json::array_t&>(), depth_left - 1, values);
    } else {
      values.push_back(&item);
    }
  }
}

// Here and below, sizes are compared first, so that a short request cannot claim much memory.
Tensor tensor_from_json(const Datatype& type, const winnow::Extents& shape,
                        const json::array_t& data) {
  if (type.read == nullptr) refuse("{} must be sent as binary data", type.name);
  std::vector<const json*> values;
  flatten(data, std::min<std::size_t>(shape.size(), winnow::Limits().rank), values);
  if (std::ssize(values) != winnow::element_count(shape))
    refuse("{} values do not fit shape {}", values.size(), winnow::to_string(shape));
  Tensor tensor(type.type, shape);
  type.read(values, tensor);
  return tensor;
}

std::string_view take(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) refuse("{} bytes are needed, but {} are left", count, bytes.size());
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

// Each string follows its length.
using StringLength = std::uint32_t;

Tensor tensor_from_binary(DType type, const winnow::Extents& shape, std::string_view bytes) {
  const bool strings = type == DType::kString;
  const std::size_t least_bytes = strings ? sizeof(StringLength) : winnow::dtype_size(type);
  if (winnow::element_count(shape) > bytes.size() / least_bytes)
    refuse("{} bytes do not fill shape {}", bytes.size(), winnow::to_string(shape));
  Tensor tensor(type, shape);
  if (strings) {
    for (std::string& text : tensor.mutable_values<std::string>()) {
      StringLength length = 0;
      std::memcpy(&length, take(bytes, sizeof(length)).data(), sizeof(length));
      text = take(bytes, length);
    }
  } else {
    if (type == DType::kBool && bytes.find_first_not_of({"\0\1", 2}) != std::string_view::npos)
      refuse("a BOOL must be 0 or 1");
    take(bytes, tensor.bytes()).copy(static_cast<char*>(tensor.mutable_data()), tensor.bytes());
  }
  if (!bytes.empty())
    refuse("shape {} leaves {} bytes over", winnow::to_string(shape), bytes.size());
  return tensor;
}

void append_binary(const Tensor& tensor, std::string& bytes) {
  if (tensor.type() != DType::kString) {
    bytes.append(static_cast<const char*>(tensor.data()), tensor.bytes());
    return;
  }
  for (const std::string& text : tensor.values<std::string>()) {
    const auto length = static_cast<StringLength>(text.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
  }
}

Tensor parse_input(const json& input, std::string_view& binary) {
  const Datatype& type = datatype_named(input.at("datatype").get<std::string>());
  winnow::Extents shape;
  for (const json& length : list_at(input, "shape")) shape.push_back(size_from(length));
  const json& parameters = parameters_of(input);
  if (!parameters.contains("binary_data_size"))
    return tensor_from_json(type, shape, list_at(input, "data"));
  return tensor_from_binary(type.type, shape,
                            take(binary, size_from(parameters.at("binary_data_size"))));
}

std::vector<InferRequest::Output> parse_outputs(const json& request,
                                                const std::vector<winnow::PortInfo>& ports) {
  const bool binary = parameters_of(request).value("binary_data_output", false);
  std::vector<InferRequest::Output> outputs;
  if (!request.contains("outputs") || list_at(request, "outputs").empty()) {
    for (std::size_t i = 0; i < ports.size(); ++i) outputs.push_back({i, binary});
    return outputs;
  }
  for (const json& output : list_at(request, "outputs")) {
    const auto name = output.at("name").get<std::string>();
    const std::size_t position =
        std::ranges::find(ports, name, &winnow::PortInfo::name) - ports.begin();
    if (position == ports.size()) refuse("the model has no output '{}'", name);
    if (std::ranges::count(outputs, position, &InferRequest::Output::position) > 0)
      refuse("output '{}' is asked for twice", name);
    outputs.push_back({position, parameters_of(output).value("binary_data", binary)});
  }
  return outputs;
}

json describe_ports(const std::vector<winnow::PortInfo>& ports) {
  json described = json::array();
  for (const auto& port : ports) {
    within("'" + port.name + "'", [&] {
      if (port.type.kind != winnow::ValueKind::kTensor || port.type.optional)
        throw winnow::InvalidModel("the protocol carries only tensors, not " +
                                   to_string(port.type));
      winnow::Extents shape;
      for (const auto& axis : port.type.shape.value_or(std::vector<winnow::DeclaredDim>(1)))
        shape.push_back(axis.length);
      described.push_back({{"name", port.name},
                           {"datatype", datatype_of(port.type.element).name},
                           {"shape", shape}});
    });
  }
  return described;
}

}  // namespace

InferRequest parse_request(const Message& message, const winnow::Session& session) {
  InferRequest parsed;
  within("the request", [&] {
    std::string_view binary = message.body;
    const json request = json::parse(take(binary, message.json_bytes.value_or(binary.size())));
    parsed.id = request.value("id", "");
    parsed.outputs = parse_outputs(request, session.outputs());
    for (const json& input : list_at(request, "inputs")) {
      const auto name = input.at("name").get<std::string>();
      within("input '" + name + "'",
             [&] { parsed.inputs.push_back({name, parse_input(input, binary)}); });
    }
    if (!binary.empty()) refuse("{} bytes follow the last input", binary.size());
  });
  return parsed;
}

Message format_response(const std::string& model, const winnow::Session& session,
                        const InferRequest& request, const std::vector<winnow::Value>& results) {
  json response = {
      {"model_name", model}, {"model_version", kModelVersion}, {"outputs", json::array()}};
  if (!request.id.empty()) response["id"] = request.id;
  std::string binary;
  for (const InferRequest::Output& wanted : request.outputs) {
    const std::string& name = session.outputs()[wanted.position].name;
    within("output '" + name + "'", [&] {
      const Tensor& tensor = results[wanted.position].tensor();
      const Datatype& type = datatype_of(tensor.type());
      json output = {{"name", name}, {"datatype", type.name}, {"shape", tensor.extents()}};
      if (wanted.binary) {
        const std::size_t start = binary.size();
        append_binary(tensor, binary);
        output["parameters"]["binary_data_size"] = binary.size() - start;
      } else {
        if (type.write == nullptr) refuse("JSON cannot hold {}: ask for binary data", type.name);
        type.write(tensor, (output["data"] = json::array()).get_ref<json::array_t&>());
      }
      response["outputs"].push_back(std::move(output));
    });
  }
  Message message;
  within("a string output needs binary data", [&] { message.body = response.dump(); });
  if (std::ranges::any_of(request.outputs, &InferRequest::Output::binary))
    message.json_bytes = message.body.size();
  message.body += binary;
  return message;
}

std::string server_metadata() {
  return json{{"name", "winnow"},
              {"version", winnow::version()},
              {"extensions", json::array({"binary_tensor_data"})}}
      .dump();
}

std::string model_metadata(const std::string& model, const winnow::Session& session) {
  return json{{"name", model},
              {"versions", json::array({kModelVersion})},
              {"platform", "onnx_onnxv1"},
              {"inputs", describe_ports(session.inputs())},
              {"outputs", describe_ports(session.outputs())}}
      .dump();
}

std::string error_body(std::string_view message) {
  return json{{"error", message}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace server
