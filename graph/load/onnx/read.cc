// From protobuf messages.
#include <charconv>
#include <climits>
#include <cstring>

#include "core/dispatch.h"
#include "core/elements.h"
#include "core/errors.h"
#include "graph/load/onnx/protos.h"

namespace winnow {
namespace {

// Typed fields hold narrow elements widened; the low bytes are the element.
template <typename Field>
Tensor from_typed_field(DType type, Extents extents, const Field& field) {
  const int64_t width = std::min<int64_t>(dtype_size(type), sizeof(field[0]));
  const int64_t expected = packed_size(type, extents) / width;
  if (field.size() != expected)
    throw invalid("{}{} takes {} values, but the data has {}", type, to_string(extents), expected,
                  field.size());
  const auto bytes = std::make_shared<std::string>(expected * width, '\0');
  for (int at = 0; at < field.size(); ++at)
    std::memcpy(bytes->data() + at * width, field.data() + at, width);
  return unpack(type, std::move(extents), {*bytes, bytes});
}

// Unlike the narrower types, these are not packed in their typed field.
Tensor from_6_bit_field(DType type, Extents extents, const onnx::TensorProto& proto) {
  const Tensor codes = from_typed_field(DType::kUint8, extents, proto.int32_data());
  Tensor tensor(type, std::move(extents));
  std::ranges::transform(codes.values<uint8_t>(), static_cast<uint8_t*>(tensor.mutable_data()),
                         [](uint8_t code) { return code & 0x3f; });
  return tensor;
}

Tensor from_string_field(Extents extents, onnx::TensorProto& proto) {
  if (proto.string_data_size() != element_count(extents))
    throw invalid("string{} takes {} values, but the data has {}", to_string(extents),
                  element_count(extents), proto.string_data_size());
  Tensor tensor(DType::kString, std::move(extents));
  std::move(proto.mutable_string_data()->begin(), proto.mutable_string_data()->end(),
            tensor.mutable_values<std::string>().begin());
  return tensor;
}

Tensor from_typed_fields(DType type, Extents extents, onnx::TensorProto& proto) {
  switch (type) {
    case DType::kString:
      return from_string_field(std::move(extents), proto);
    case DType::kFloat32:
    case DType::kComplex64:
      return from_typed_field(type, std::move(extents), proto.float_data());
    case DType::kFloat64:
    case DType::kComplex128:
      return from_typed_field(type, std::move(extents), proto.double_data());
    case DType::kFloat6E2M3:
    case DType::kFloat6E3M2:
      return from_6_bit_field(type, std::move(extents), proto);
    case DType::kInt64:
      return from_typed_field(type, std::move(extents), proto.int64_data());
    case DType::kUint32:
    case DType::kUint64:
      return from_typed_field(type, std::move(extents), proto.uint64_data());
    default:
      return from_typed_field(type, std::move(extents), proto.int32_data());
  }
}

int64_t parse_size(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t size = -1;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (status != std::errc{} || end != text.data() + text.size() || size < 0)
    throw invalid("the external data's {} is {:?}, which is no size", entry.key(), text);
  return size;
}

// The row-major position of each value of a sparse tensor.
std::vector<int64_t> sparse_positions(const Tensor& indices, int64_t count, const Extents& dense) {
  const Extents bounds = indices.rank() == 2 ? dense : Extents{element_count(dense)};
  if (indices.size() != checked_mul(count, std::ssize(bounds)))
    throw invalid("sparse indices of shape {} do not fit {} values", to_string(indices.extents()),
                  count);
  const std::vector<int64_t> flat = to_int64s(indices);
  std::vector<int64_t> positions(count, 0);
  for (std::size_t at = 0; at < flat.size(); ++at) {
    const int64_t bound = bounds[at % bounds.size()];
    if (flat[at] < 0 || flat[at] >= bound)
      throw invalid("sparse index {} is out of range for length {}", flat[at], bound);
    int64_t& position = positions[at / bounds.size()];
    position = position * bound + flat[at];
  }
  return positions;
}

DType element_type(int code) { return code == 0 ? DType::kUndefined : dtype_from_code(code); }

template <typename TensorType>
ValueType tensor_type(const TensorType& proto) {
  ValueType type{.kind = ValueKind::kTensor, .element = element_type(proto.elem_type())};
  if (!proto.has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : proto.shape().dim())
    type.shape->push_back({dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1,
                           std::string(dim.dim_param())});
  return type;
}

// The first exporters left the type out.
onnx::AttributeProto::AttributeType attribute_type(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  if (proto.type() != Proto::UNDEFINED) return proto.type();
  if (proto.has_i()) return Proto::INT;
  if (proto.has_f()) return Proto::FLOAT;
  if (proto.has_s()) return Proto::STRING;
  if (proto.has_t()) return Proto::TENSOR;
  if (proto.has_g()) return Proto::GRAPH;
  if (proto.floats_size() > 0) return Proto::FLOATS;
  return proto.strings_size() > 0 ? Proto::STRINGS : Proto::INTS;
}

template <typename Field>
auto to_vector(const Field& field) {
  return std::vector<typename Field::value_type>(field.begin(), field.end());
}

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

Opsets to_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& import : imports) {
    if (import.version() < 0 || import.version() > INT_MAX)
      throw error<InvalidModel>("opset {} of domain '{}' does not exist", import.version(),
                                import.domain());
    int& version = opsets[canonical_domain(import.domain())];
    version = std::max(version, static_cast<int>(import.version()));
  }
  return opsets;
}

// Runs `read`, and says in any error what was being read.
template <typename Read>
auto reading(std::string_view what, const std::string& name, const Read& read) {
  try {
    return read();
  } catch (Error& failure) {
    failure.add_context(fmt::format("{} '{}'", what, name));
    throw;
  }
}

}  // namespace

LimitExceeded nested_too_deeply(const Limits& limits) {
  return error<LimitExceeded>("graphs nest deeper than the limit of {}", limits.graph_nesting);
}

ValueType from_proto(const onnx::TypeProto& proto) {
  ValueType type;
  if (proto.has_tensor_type()) {
    type = tensor_type(proto.tensor_type());
    if (proto.denotation() == kScalarOrVector) type.shape.reset();
    return type;
  }
  if (proto.has_sparse_tensor_type()) return tensor_type(proto.sparse_tensor_type());
  if (proto.has_sequence_type()) {
    type = from_proto(proto.sequence_type().elem_type());
    if (type.kind == ValueKind::kSequence) throw invalid("sequences of sequences are unsupported");
    type.kind = ValueKind::kSequence;
  } else if (proto.has_map_type()) {
    type.kind = ValueKind::kMap;
    type.key = element_type(proto.map_type().key_type());
    type.element = from_proto(proto.map_type().value_type()).element;
  } else if (proto.has_optional_type()) {
    type = from_proto(proto.optional_type().elem_type());
    type.optional = true;
  }
  return type;
}

Extents ProtoReader::extents(const google::protobuf::RepeatedField<int64_t>& dims) const {
  if (dims.size() > limits_.rank)
    throw error<LimitExceeded>("rank {} passes the limit of {}", dims.size(), limits_.rank);
  return to_vector(dims);
}

Tensor ProtoReader::tensor(onnx::TensorProto& proto) {
  const DType type = dtype_from_code(proto.data_type());
  Extents shape = extents(proto.dims());
  if (proto.has_segment()) throw invalid("tensors in segments are unsupported");
  if (proto.data_location() == onnx::TensorProto::EXTERNAL)
    return external_tensor(proto, type, std::move(shape));
  if (proto.raw_data().empty()) return from_typed_fields(type, std::move(shape), proto);
  const auto bytes = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
  return unpack(type, std::move(shape), {*bytes, bytes});
}

Tensor ProtoReader::external_tensor(const onnx::TensorProto& proto, DType type, Extents extents) {
  std::string location;
  int64_t offset = 0;
  int64_t length = packed_size(type, extents);
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") length = parse_size(entry);
  }
  return unpack(type, std::move(extents), external_.read(location, offset, length));
}

Tensor ProtoReader::densify(onnx::SparseTensorProto& proto) {
  const Tensor values = tensor(*proto.mutable_values());
  const Extents shape = extents(proto.dims());

  // A few bytes of file can ask for any amount of memory here.
  densified_bytes_ =
      checked_add(densified_bytes_, checked_mul(element_count(shape), dtype_size(values.type())));
  constexpr int64_t kDefaultLimit = int64_t{2} << 30;
  const int64_t limit = limits_.host_bytes > 0 ? limits_.host_bytes : kDefaultLimit;
  if (densified_bytes_ > limit)
    throw error<LimitExceeded>("sparse tensors would take {} bytes as dense ones; the limit is {}",
                               densified_bytes_, limit);

  Tensor dense(values.type(), shape);
  fill_zero(dense);
  if (values.size() == 0) return dense;
  const auto positions = sparse_positions(tensor(*proto.mutable_indices()), values.size(), shape);
  for (int64_t at = 0; at < values.size(); ++at) copy_elements(values, at, dense, positions[at], 1);
  return dense;
}

SourceAttribute ProtoReader::attribute(onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  SourceAttribute result{.plain = {.name = proto.name()}, .reference = proto.ref_attr_name()};
  if (!result.reference.empty()) return result;
  auto& value = result.plain.value;
  // clang-format off
  switch (attribute_type(proto)) {
    case Proto::INT: value = proto.i(); break;
    case Proto::FLOAT: value = proto.f(); break;
    case Proto::STRING: value = std::string(proto.s()); break;
    case Proto::TENSOR: value = tensor(*proto.mutable_t()); break;
    case Proto::SPARSE_TENSOR: value = densify(*proto.mutable_sparse_tensor()); break;
    case Proto::INTS: value = to_vector(proto.ints()); break;
    case Proto::FLOATS: value = to_vector(proto.floats()); break;
    case Proto::STRINGS: value = to_vector(proto.strings()); break;
    case Proto::TYPE_PROTO: value = from_proto(proto.tp()); break;
    case Proto::GRAPH:
      if (++nesting_ > limits_.graph_nesting) throw nested_too_deeply(limits_);
      value = std::shared_ptr<Graph>();
      result.graph = std::make_shared<SourceGraph>(graph(*proto.mutable_g()));
      --nesting_;
      break;
    default:
      throw invalid("attribute '{}' is of type {}, which no operator takes", proto.name(),
                    Proto::AttributeType_Name(proto.type()));
  }
  // clang-format on
  return result;
}

SourceNode ProtoReader::node(onnx::NodeProto& proto) {
  SourceNode result{.name = proto.name(),
                    .op = proto.op_type(),
                    .domain = canonical_domain(proto.domain()),
                    .overload = proto.overload(),
                    .inputs = to_vector(proto.input()),
                    .outputs = to_vector(proto.output())};
  try {
    for (onnx::AttributeProto& each : *proto.mutable_attribute())
      result.attributes.push_back(attribute(each));
  } catch (Error& failure) {
    failure.blame(display_name(result), result.op);
    throw;
  }
  return result;
}

Port ProtoReader::port(const onnx::ValueInfoProto& proto) const {
  return reading("value", proto.name(), [&] {
    Port result{.name = proto.name(), .type = from_proto(proto.type())};
    if (result.type.shape && std::ssize(*result.type.shape) > limits_.rank)
      throw error<LimitExceeded>("rank {} passes the limit of {}", result.type.shape->size(),
                                 limits_.rank);
    return result;
  });
}

SourceGraph ProtoReader::graph(onnx::GraphProto& proto) {
  SourceGraph result;
  for (const auto& input : proto.input()) result.inputs.push_back(port(input));
  for (const auto& output : proto.output()) result.outputs.push_back(port(output));
  for (onnx::TensorProto& each : *proto.mutable_initializer()) {
    result.initializers.push_back(
        {each.name(), reading("initializer", each.name(), [&] { return tensor(each); })});
    onnx::TensorProto().Swap(&each);  // Frees the typed fields.
  }
  for (onnx::SparseTensorProto& each : *proto.mutable_sparse_initializer()) {
    const std::string name = each.values().name();
    result.initializers.push_back(
        {name, reading("initializer", name, [&] { return densify(each); })});
  }
  result.nodes.reserve(proto.node_size());
  for (onnx::NodeProto& each : *proto.mutable_node()) result.nodes.push_back(node(each));
  put_in_order(result);
  return result;
}

SourceFunction ProtoReader::function(onnx::FunctionProto& proto) {
  SourceFunction result{.name = proto.name(),
                        .domain = canonical_domain(proto.domain()),
                        .overload = proto.overload(),
                        .opsets = to_opsets(proto.opset_import())};
  for (auto& each : *proto.mutable_attribute_proto()) result.defaults.push_back(attribute(each));
  for (const std::string& name : proto.input()) result.body.inputs.push_back({.name = name});
  for (const std::string& name : proto.output()) result.body.outputs.push_back({.name = name});
  for (onnx::NodeProto& each : *proto.mutable_node()) result.body.nodes.push_back(node(each));
  put_in_order(result.body);
  return result;
}

SourceModel ProtoReader::model(onnx::ModelProto& proto) {
  if (!proto.has_graph()) throw error<InvalidModel>("it is not an ONNX model: it has no graph");
  SourceModel result{.opsets = to_opsets(proto.opset_import())};
  if (result.opsets.empty()) {
    constexpr int kFirstIrWithOpsets = 3;
    if (proto.ir_version() >= kFirstIrWithOpsets)
      throw error<InvalidModel>("it imports no opset; the file may be truncated");
    result.opsets[""] = 1;
  }
  result.lists_every_initializer = proto.ir_version() <= onnx::IR_VERSION_2017_11_3;
  result.graph = graph(*proto.mutable_graph());
  for (onnx::FunctionProto& each : *proto.mutable_functions())
    result.functions.push_back(reading("function", each.name(), [&] { return function(each); }));
  return result;
}

}  // namespace winnow
