#include <ranges>

#include "core/elements.h"
#include "graph/authoring/expr.h"
#include "graph/authoring/opset_changes.h"

namespace winnow {

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  for (const onnx::AttributeProto& attribute : node.attribute())
    if (attribute.name() == name) return &attribute;
  return nullptr;
}

std::optional<onnx::AttributeProto> take_attribute(onnx::NodeProto& node, std::string_view name) {
  for (int at = 0; at < node.attribute_size(); ++at) {
    if (node.attribute(at).name() != name) continue;
    onnx::AttributeProto taken = node.attribute(at);
    node.mutable_attribute()->DeleteSubrange(at, 1);
    return taken;
  }
  return std::nullopt;
}

void set_attribute(onnx::NodeProto& node, Attribute attribute) {
  take_attribute(node, attribute.name);
  to_proto(SourceAttribute{.plain = std::move(attribute)}, *node.add_attribute());
}

ValueType RaiseContext::type_of(const std::string& name) const {
  for (const RaisedGraph& scope : std::views::reverse(scopes))
    if (const auto found = scope.types.find(name); found != scope.types.end()) return found->second;
  return {};
}

DType NodeEdit::element(int input) const {
  const DType type = context_.type_of(node.input(input)).element;
  if (type == DType::kUndefined)
    throw error<InvalidModel>("the type of '{}' is unknown", node.input(input));
  return type;
}

std::optional<int> NodeEdit::rank_if_known(int input) const {
  const ValueType type = context_.type_of(node.input(input));
  return type.shape ? std::optional<int>(type.shape->size()) : std::nullopt;
}

int NodeEdit::rank(int input) const {
  if (const std::optional<int> rank = rank_if_known(input)) return *rank;
  throw error<InvalidModel>("the rank of '{}' is unknown", node.input(input));
}

std::optional<std::vector<double>> NodeEdit::known_list(int input) const {
  for (const RaisedGraph& scope : std::views::reverse(context_.scopes)) {
    const auto found = scope.constants.find(node.input(input));
    if (found == scope.constants.end()) continue;
    if (found->second == nullptr || found->second->data_location() == onnx::TensorProto::EXTERNAL)
      break;
    onnx::TensorProto copy = *found->second;
    return to_doubles(ProtoReader().tensor(copy));
  }
  return std::nullopt;
}

std::string NodeEdit::fresh_name(std::string_view hint) {
  std::string name;
  for (std::size_t number = context_.names.size();
       name.empty() || !context_.names.insert(name).second; ++number)
    name = fmt::format("{}/{}_{}", node.op_type(), hint, number);
  return name;
}

OldNode NodeEdit::make(const char* op, const std::vector<std::string>& inputs,
                       const std::string& output, std::vector<Attribute> attributes) const {
  onnx::NodeProto made;
  made.set_op_type(op);
  made.mutable_input()->Assign(inputs.begin(), inputs.end());
  made.add_output(output);
  for (Attribute& attribute : attributes) set_attribute(made, std::move(attribute));
  return {std::move(made), opset_};
}

std::string NodeEdit::add(const char* op, const std::vector<std::string>& inputs,
                          std::vector<Attribute> attributes) {
  std::string output = fresh_name(op);
  before.push_back(make(op, inputs, output, std::move(attributes)));
  return output;
}

std::string NodeEdit::constant(const Tensor& tensor) {
  return add("Constant", {}, {{"value", tensor}});
}

std::string NodeEdit::real_like(int input, float value) {
  constexpr int kFirstWithCastLike = 15;
  const Tensor real = Tensor::of<float>({}, {value});
  if (context_.type_of(node.input(input)).element != DType::kUndefined ||
      target_ < kFirstWithCastLike)
    return constant(convert_constant(real, element(input)));
  std::string cast = add("CastLike", {constant(real), node.input(input)});
  before.back().opset = target_;
  return cast;
}

void NodeEdit::follow(int output, const char* op, std::vector<std::string> inputs,
                      std::vector<Attribute> attributes) {
  const std::string result = node.output(output);
  node.set_output(output, fresh_name("result"));
  inputs.insert(inputs.begin(), node.output(output));
  after.push_back(make(op, inputs, result, std::move(attributes)));
}

}  // namespace winnow
