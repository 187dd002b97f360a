// To protobuf messages, and to the bytes of a model.
#include "core/errors.h"
#include "graph/load/onnx/formats.h"
#include "graph/load/onnx/protos.h"

namespace winnow {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

void write_tensor_type(const ValueType& type, onnx::TypeProto::Tensor& proto) {
  proto.set_elem_type(static_cast<int>(type.element));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *proto.mutable_shape();
  for (const auto& [length, name] : *type.shape) {
    auto& dim = *shape.add_dim();
    if (length >= 0) dim.set_dim_value(length);
    if (length < 0 && !name.empty()) dim.set_dim_param(name);
  }
}

void write_port(const Port& port, onnx::ValueInfoProto& proto) {
  proto.set_name(port.name);
  if (port.type.kind != ValueKind::kNone) to_proto(port.type, *proto.mutable_type());
}

void write_node(const SourceNode& node, onnx::NodeProto& proto) {
  proto.set_name(node.name);
  proto.set_op_type(node.op);
  proto.set_domain(node.domain);
  for (const std::string& name : node.inputs) proto.add_input(name);
  for (const std::string& name : node.outputs) proto.add_output(name);
  for (const SourceAttribute& each : node.attributes) to_proto(each, *proto.add_attribute());
}

void write_graph(const SourceGraph& graph, const std::string& name, onnx::GraphProto& proto) {
  proto.set_name(name);
  for (const Port& input : graph.inputs) write_port(input, *proto.add_input());
  for (const Port& output : graph.outputs) write_port(output, *proto.add_output());
  for (const NamedValue& initializer : graph.initializers) {
    onnx::TensorProto& tensor = *proto.add_initializer();
    to_proto(initializer.value.tensor(), tensor);
    tensor.set_name(initializer.name);
  }
  for (const SourceNode& node : graph.nodes) write_node(node, *proto.add_node());
}

}  // namespace

void to_proto(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.type()));
  for (const int64_t length : tensor.extents()) proto.add_dims(length);
  if (tensor.type() != DType::kString) return proto.set_raw_data(pack(tensor));
  for (const std::string& text : tensor.values<std::string>()) proto.add_string_data(text);
}

void to_proto(const ValueType& type, onnx::TypeProto& proto) {
  if (type.kind == ValueKind::kNone) return;
  onnx::TypeProto* inner = &proto;
  if (type.optional) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (type.kind == ValueKind::kSequence)
    inner = inner->mutable_sequence_type()->mutable_elem_type();
  if (type.key != DType::kUndefined) {
    inner->mutable_map_type()->set_key_type(static_cast<int>(type.key));
    inner = inner->mutable_map_type()->mutable_value_type();
  }
  write_tensor_type(type, *inner->mutable_tensor_type());
}

void to_proto(const SourceAttribute& attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.plain.name);
  // clang-format off
  proto.set_type(std::visit(Overloaded{
      [&](int64_t value) { proto.set_i(value); return Proto::INT; },
      [&](float value) { proto.set_f(value); return Proto::FLOAT; },
      [&](const std::string& value) { proto.set_s(value); return Proto::STRING; },
      [&](const Tensor& value) { to_proto(value, *proto.mutable_t()); return Proto::TENSOR; },
      [&](const ValueType& type) { to_proto(type, *proto.mutable_tp()); return Proto::TYPE_PROTO; },
      [&](const std::vector<int64_t>& values) {
        for (const int64_t value : values) proto.add_ints(value);
        return Proto::INTS;
      },
      [&](const std::vector<float>& values) {
        for (const float value : values) proto.add_floats(value);
        return Proto::FLOATS;
      },
      [&](const std::vector<std::string>& values) {
        for (const std::string& value : values) proto.add_strings(value);
        return Proto::STRINGS;
      },
      [&](const std::shared_ptr<Graph>&) {
        if (attribute.graph) write_graph(*attribute.graph, proto.name(), *proto.mutable_g());
        return Proto::GRAPH;
      }},
      attribute.plain.value));
  // clang-format on
}

std::string write_model(const SourceModel& model) {
  onnx::ModelProto proto;
  proto.set_ir_version(onnx::IR_VERSION);
  proto.set_producer_name("winnow");
  for (const auto& [domain, version] : model.opsets) {
    onnx::OperatorSetIdProto& import = *proto.add_opset_import();
    import.set_domain(domain);
    import.set_version(version);
  }
  write_graph(model.graph, "main", *proto.mutable_graph());
  return serialize(proto);
}

std::string serialize(const google::protobuf::MessageLite& proto) {
  if (const std::size_t bytes = proto.ByteSizeLong(); bytes > INT_MAX)
    throw error<LimitExceeded>("protobuf holds under 2 GiB, but this takes {} bytes", bytes);
  return proto.SerializeAsString();
}

}  // namespace winnow
