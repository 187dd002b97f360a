#include "integrations/onnxruntime/graph_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "winnow/dtype.h"

namespace winnow::ort {
namespace {

constexpr std::size_t kMaxEmbeddedBytes = 16 << 10;

// kUndefined for what is not known to be a tensor.
DType element_type(Ort::ConstValueInfo value) {
  const OrtTypeInfo* raw = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &raw)).IsOK() || raw == nullptr)
    return DType::kUndefined;
  const Ort::ConstTypeInfo type(raw);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return DType::kUndefined;
  return static_cast<DType>(type.GetTensorTypeAndShapeInfo().GetElementType());
}

// Absent, or of a type that the GPU computes with and that both sides lay out alike.
bool is_plain(Ort::ConstValueInfo value) {
  if (value == nullptr) return true;
  const DType type = element_type(value);
  return type == DType::kBFloat16 ||
         (type >= DType::kFloat32 && type <= DType::kUint64 && type != DType::kString);
}

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

bool is_available(Ort::ConstNode node) {
  const char* provider = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &provider));
  return (provider == nullptr || *provider == '\0') && is_default_domain(node.GetDomain()) &&
         std::ranges::all_of(node.GetInputs(), is_plain) &&
         std::ranges::all_of(node.GetOutputs(), is_plain);
}

std::string name_of(Ort::ConstValueInfo value) { return value == nullptr ? "" : value.GetName(); }

std::string quote(std::string_view bytes) {
  std::string text = "\"";
  for (const unsigned char byte : bytes) text += fmt::format("\\{:03o}", byte);
  return text + '"';
}

std::string tensor_fields(Ort::ConstValue tensor) {
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  std::string text = fmt::format("data_type: {}", static_cast<int>(info.GetElementType()));
  for (const std::int64_t length : info.GetShape()) text += fmt::format(" dims: {}", length);
  const auto* data = static_cast<const char*>(tensor.GetTensorRawData());
  return text + " raw_data: " + quote({data, tensor.GetTensorSizeInBytes()});
}

template <typename T>
T read_attribute(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

// These are the kinds that the ops in policy.cc have.
std::string attribute_fields(Ort::ConstOpAttr attribute) {
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      return fmt::format("type: INT i: {}", read_attribute<std::int64_t>(attribute));
    case ORT_OP_ATTR_FLOAT:
      return fmt::format("type: FLOAT f: {}", double{read_attribute<float>(attribute)});
    case ORT_OP_ATTR_STRING:
      return "type: STRING s: " + quote(read_attribute<std::string>(attribute));
    case ORT_OP_ATTR_INTS: {
      std::vector<std::int64_t> values;
      Ort::ThrowOnError(attribute.GetValueArray(values));
      std::string text = "type: INTS";
      for (const std::int64_t value : values) text += fmt::format(" ints: {}", value);
      return text;
    }
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(tensor));
      return fmt::format("type: TENSOR t {{ {} }}", tensor_fields(tensor.GetConst()));
    }
    default:
      throw InvalidModel(fmt::format("attribute '{}' is of a kind that winnow's plugin cannot read",
                                     attribute.GetName()));
  }
}

std::string node_fields(Ort::ConstNode node) {
  std::string text =
      fmt::format("name: {} op_type: {}", quote(node.GetName()), quote(node.GetOperatorType()));
  for (const auto& input : node.GetInputs()) text += " input: " + quote(name_of(input));
  for (const auto& output : node.GetOutputs()) text += " output: " + quote(name_of(output));
  for (const auto& attribute : node.GetAttributes())
    text += fmt::format(" attribute {{ name: {} {} }}", quote(attribute.GetName()),
                        attribute_fields(attribute));
  return text;
}

// Without a shape, since those that ONNX Runtime infers or is told may be wrong.
std::string port_fields(Ort::ConstValueInfo value) {
  return fmt::format("name: {} type {{ tensor_type {{ elem_type: {} }} }}", quote(value.GetName()),
                     static_cast<int>(element_type(value)));
}

std::unordered_map<std::string, Ort::ConstValue> small_constants(
    const std::vector<Ort::ConstNode>& nodes) {
  std::unordered_map<std::string, Ort::ConstValue> constants;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& input : node.GetInputs()) {
      if (input == nullptr || !input.IsConstantInitializer()) continue;
      Ort::ConstValue tensor;
      Ort::ThrowOnError(input.GetInitializer(tensor));
      if (tensor != nullptr && tensor.GetTensorSizeInBytes() <= kMaxEmbeddedBytes)
        constants.emplace(input.GetName(), tensor);
    }
  }
  return constants;
}

RegionModel write_model(Ort::ConstGraph graph, const std::string& name,
                        const std::vector<Ort::ConstNode>& nodes,
                        const std::vector<Ort::ConstValueInfo>& inputs,
                        const std::vector<Ort::ConstValueInfo>& outputs) {
  RegionModel model{.text = fmt::format("ir_version: {}\n", graph.GetOnnxIRVersion())};
  for (const auto& [domain, version] : graph.GetOperatorSets())
    if (is_default_domain(domain))
      model.text += fmt::format("opset_import {{ version: {} }}\n", version);

  model.text += fmt::format("graph {{ name: {}\n", quote(name));
  for (const Ort::ConstNode& node : nodes)
    model.text += fmt::format("node {{ {} }}\n", node_fields(node));
  const auto constants = small_constants(nodes);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const auto constant = constants.find(inputs[i].GetName()); constant != constants.end()) {
      model.text += fmt::format("initializer {{ name: {} {} }}\n", quote(constant->first),
                                tensor_fields(constant->second));
    } else {
      model.text += fmt::format("input {{ {} }}\n", port_fields(inputs[i]));
      model.inputs.push_back(i);
    }
  }
  for (const Ort::ConstValueInfo& output : outputs)
    model.text += fmt::format("output {{ {} }}\n", port_fields(output));
  model.text += "}\n";
  return model;
}

}  // namespace

std::vector<NodeFacts> describe_nodes(const std::vector<Ort::ConstNode>& nodes) {
  std::vector<NodeFacts> described;
  std::unordered_map<std::string, int> writers;
  const auto source_of = [&](Ort::ConstValueInfo value) {
    if (value == nullptr || value.IsConstantInitializer()) return NodeFacts::kConstant;
    const auto writer = writers.find(value.GetName());
    return writer == writers.end() ? NodeFacts::kFed : writer->second;
  };
  for (const Ort::ConstNode& node : nodes) {
    NodeFacts facts{.op = node.GetOperatorType(), .available = is_available(node)};
    for (const auto& input : node.GetInputs()) facts.sources.push_back(source_of(input));
    for (const auto& input : node.GetImplicitInputs()) facts.sources.push_back(source_of(input));
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
      if (output == nullptr) continue;
      writers[output.GetName()] = static_cast<int>(described.size());
      facts.gives_graph_output |= output.IsGraphOutput();
    }
    described.push_back(std::move(facts));
  }
  return described;
}

RegionModel write_region(Ort::ConstGraph graph, Ort::ConstNode fused) {
  return write_model(graph, fused.GetName(), graph.GetNodes(), fused.GetInputs(),
                     fused.GetOutputs());
}

std::string write_trial(Ort::ConstGraph graph, const std::vector<Ort::ConstNode>& nodes) {
  std::vector<Ort::ConstValueInfo> inputs, outputs;
  std::unordered_set<std::string> known;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& input : node.GetInputs())
      if (input != nullptr && known.insert(input.GetName()).second) inputs.push_back(input);
    for (const Ort::ConstValueInfo& output : node.GetOutputs())
      if (output != nullptr && known.insert(output.GetName()).second) outputs.push_back(output);
  }
  return write_model(graph, "trial", nodes, inputs, outputs).text;
}

}  // namespace winnow::ort
