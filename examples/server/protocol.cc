#include "protocol.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "json_outline.h"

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

// The parser's messages quote all that it has read since the last value.
constexpr std::size_t kLongestMessage = 300;

// Names the part of a message that an error concerns.
void within(const std::string& part, const std::function<void()>& body) {
  try {
    body();
  } catch (const json::exception& error) {
    refuse("{}: {:.{}}", part, error.what(), kLongestMessage);
  } catch (winnow::Error& error) {
    error.add_context(part);
    throw;
  }
}

// Hands over the elements of a list, flat or nested, as the parser meets them.
class ListReader final : public nlohmann::json_sax<json> {
 public:
  ListReader(std::size_t max_depth, std::function<bool(const json&, int64_t)> store)
      : max_depth_(max_depth), store_(std::move(store)) {}

  // Gives the number of elements.
  int64_t read(std::string_view list) {
    if (!json::sax_parse(list, this)) refuse("element {} does not fit its datatype", count_);
    return count_;
  }

  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool start_array(std::size_t /*size*/) override { return ++depth_ <= max_depth_; }
  bool end_array() override { return depth_-- > 0; }
  bool null() override { return false; }
  bool binary(json::binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return false; }
  bool key(std::string& /*name*/) override { return false; }
  bool end_object() override { return false; }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    refuse("in its data: {:.{}}", error.what(), kLongestMessage);
  }

 private:
  bool add(const json& value) { return store_(value, count_) && ++count_ > 0; }

  std::size_t max_depth_;
  std::function<bool(const json&, int64_t)> store_;
  std::size_t depth_ = 0;
  int64_t count_ = 0;
};

template <typename T>
bool read_json(const json& value, void* elements, int64_t position) {
  std::optional<T> element = element_from<T>(value);
  if (element) static_cast<T*>(elements)[position] = std::move(*element);
  return element.has_value();
}

// A piece at a time, since JSON values take several times the memory of their text.
template <typename T>
void write_json(const Tensor& tensor, std::string& text) {
  constexpr std::size_t kPiece = 4096;
  const std::span<const T> elements = tensor.values<T>();
  for (std::size_t start = 0; start < elements.size(); start += kPiece) {
    json piece = json::array();
    for (const T& element : elements.subspan(start, std::min(kPiece, elements.size() - start))) {
      if constexpr (std::is_floating_point_v<T>) {
        if (!std::isfinite(element)) refuse("JSON cannot hold {}: ask for binary data", element);
      }
      piece.emplace_back(element);
    }
    std::string list;
    within("a string that is not UTF-8 needs binary data", [&] { list = piece.dump(); });
    text.append(start > 0 ? "," : "").append(list, 1, list.size() - 2);
  }
}

struct Datatype {
  std::string_view name;
  DType type;

  // Null for the types that travel only as binary data.
  bool (*read)(const json&, void*, int64_t) = nullptr;
  void (*write)(const Tensor&, std::string&) = nullptr;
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

// Clients in many languages write null for an optional field that is not set.
void drop_null_fields(json& value) {
  if (value.is_object())
    std::erase_if(value.get_ref<json::object_t&>(),
                  [](const auto& field) { return field.second.is_null(); });
  if (value.is_structured())
    for (json& item : value) drop_null_fields(item);
}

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

std::string_view cut_list_at(const json& input, const char* key, const JsonOutline& outline) {
  return outline.lists.at(list_at(input, key).at(0).get<std::size_t>());
}

winnow::Extents shape_from(std::string_view list) {
  winnow::Extents shape;
  ListReader(1, [&](const json& length, int64_t axis) {
    if (axis == winnow::Limits().rank) refuse("a shape has at most {} axes", axis);
    shape.push_back(size_from(length));
    return true;
  }).read(list);
  return shape;
}

// Here and below, the shape alone sizes nothing, so that a short request cannot claim much memory.
Tensor tensor_from_json(const Datatype& type, const winnow::Extents& shape, std::string_view list) {
  if (type.read == nullptr) refuse("{} must be sent as binary data", type.name);
  const int64_t expected = winnow::element_count(shape);
  Tensor flat(type.type, {expected <= std::ssize(list) / 2 ? expected : 0});
  const int64_t count =
      ListReader(std::max<std::size_t>(shape.size(), 1), [&](const json& value, int64_t position) {
        return position >= flat.size() || type.read(value, flat.mutable_data(), position);
      }).read(list);
  if (count != expected) refuse("{} values do not fit shape {}", count, winnow::to_string(shape));
  return flat.view(shape);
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

Tensor parse_input(const json& input, const JsonOutline& outline, std::string_view& binary) {
  const Datatype& type = datatype_named(input.at("datatype").get<std::string>());
  const winnow::Extents shape = shape_from(cut_list_at(input, "shape", outline));
  const json& parameters = parameters_of(input);
  if (!parameters.contains("binary_data_size"))
    return tensor_from_json(type, shape, cut_list_at(input, "data", outline));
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

// An object without its closing brace, for more fields to follow.
std::string left_open(const json& object) {
  std::string text = object.dump();
  text.pop_back();
  return text;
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

InferRequest parse_request(Message message, const winnow::Session& session) {
  InferRequest parsed;
  within("the request", [&] {
    std::string_view binary = message.body;
    const std::size_t json_bytes = take(binary, message.json_bytes.value_or(binary.size())).size();
    const JsonOutline outline = outline_of({message.body.data(), json_bytes});
    json request = json::parse(outline.text);
    drop_null_fields(request);
    parsed.id = request.value("id", "");
    parsed.outputs = parse_outputs(request, session.outputs());
    for (const json& input : list_at(request, "inputs")) {
      const auto name = input.at("name").get<std::string>();
      within("input '" + name + "'",
             [&] { parsed.inputs.push_back({name, parse_input(input, outline, binary)}); });
    }
    if (!binary.empty()) refuse("{} bytes follow the last input", binary.size());
  });
  return parsed;
}

Message format_response(const std::string& model, const winnow::Session& session,
                        const InferRequest& request, const std::vector<winnow::Value>& results) {
  json head = {{"model_name", model}, {"model_version", kModelVersion}};
  if (!request.id.empty()) head["id"] = request.id;
  Message message{left_open(head) + R"(,"outputs":[)"};
  std::string& text = message.body;
  std::string binary;
  for (const InferRequest::Output& wanted : request.outputs) {
    const std::string& name = session.outputs()[wanted.position].name;
    if (&wanted != &request.outputs.front()) text += ',';
    within("output '" + name + "'", [&] {
      const Tensor& tensor = results[wanted.position].tensor();
      const Datatype& type = datatype_of(tensor.type());
      text += left_open({{"name", name}, {"datatype", type.name}, {"shape", tensor.extents()}});
      if (wanted.binary) {
        const std::size_t start = binary.size();
        append_binary(tensor, binary);
        text += fmt::format(R"(,"parameters":{{"binary_data_size":{}}}}})", binary.size() - start);
      } else {
        if (type.write == nullptr) refuse("JSON cannot hold {}: ask for binary data", type.name);
        text += R"(,"data":[)";
        type.write(tensor, text);
        text += "]}";
      }
    });
  }
  text += "]}";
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
