#include "graph/load/schema.h"

#include <fmt/ranges.h>
#include <onnx/defs/schema.h>

#include <climits>
#include <set>

#include "core/dispatch.h"
#include "core/errors.h"
#include "graph/load/onnx/protos.h"

namespace winnow {
namespace {

using Formal = onnx::OpSchema::FormalParameter;
using AttributeType = onnx::AttributeProto::AttributeType;

constexpr std::string_view kTensor = "tensor(";

// The last formal parameter takes all the rest, if it is variadic.
const Formal* formal_at(const std::vector<Formal>& formals, std::size_t position) {
  if (position < formals.size()) return &formals[position];
  const bool takes_rest =
      !formals.empty() && formals.back().GetOption() == onnx::OpSchema::Variadic;
  return takes_rest ? &formals.back() : nullptr;
}

bool is_known(const ValueType& type) {
  return type.kind != ValueKind::kNone && type.element != DType::kUndefined;
}

// As type constraints spell it, such as "seq(tensor(float))".
std::string constraint_name(const ValueType& type) {
  std::string name = type.key == DType::kUndefined
                         ? fmt::format("tensor({})", type.element)
                         : fmt::format("map({},tensor({}))", type.key, type.element);
  if (type.kind == ValueKind::kSequence) name = fmt::format("seq({})", name);
  return type.optional ? fmt::format("optional({})", name) : name;
}

// The element of the tensors in a constraint's name.
DType element_in(std::string_view name) {
  name = name.substr(name.rfind('(') + 1);
  name = name.substr(0, name.find(')'));
  return dtype_named(name);
}

bool allows(const Formal& formal, ValueType type) {
  const auto is_listed = [&](const std::string& name) {
    return std::any_of(formal.GetTypes().begin(), formal.GetTypes().end(),
                       [&](onnx::DataType allowed) { return *allowed == name; });
  };
  if (is_listed(constraint_name(type))) return true;
  // An optional is the value that it holds, and exporters mix the two freely around loops.
  type.optional = !type.optional;
  return is_listed(constraint_name(type));
}

std::string allowed_types(const Formal& formal) {
  std::set<std::string> names;
  for (const onnx::DataType allowed : formal.GetTypes()) {
    names.emplace(allowed->starts_with(kTensor) ? dtype_name(element_in(*allowed)) : *allowed);
  }
  return fmt::to_string(fmt::join(names, ", "));
}

AttributeType type_of(const Attribute& attribute) {
  using Proto = onnx::AttributeProto;
  constexpr AttributeType kByAlternative[] = {Proto::INT,     Proto::FLOAT, Proto::STRING,
                                              Proto::TENSOR,  Proto::INTS,  Proto::FLOATS,
                                              Proto::STRINGS, Proto::GRAPH, Proto::TYPE_PROTO};
  static_assert(std::size(kByAlternative) == std::variant_size_v<decltype(attribute.value)>);
  return kByAlternative[attribute.value.index()];
}

void check_attributes(const onnx::OpSchema& schema, const Node& node) {
  for (const Attribute& attribute : node.attributes) {
    const auto found = schema.attributes().find(attribute.name);
    if (found == schema.attributes().end()) {
      if (attribute.name.starts_with("__")) continue;  // ONNX leaves these to tools.
      throw error<InvalidModel>("there is no attribute '{}' at opset {}", attribute.name,
                                node.opset);
    }
    AttributeType expected = found->second.type;
    if (expected == onnx::AttributeProto::SPARSE_TENSOR) expected = onnx::AttributeProto::TENSOR;
    if (type_of(attribute) != expected)
      throw error<InvalidModel>("attribute '{}' must be of type {}, not {}", attribute.name,
                                onnx::AttributeProto::AttributeType_Name(expected),
                                onnx::AttributeProto::AttributeType_Name(type_of(attribute)));
  }
  for (const auto& [name, attribute] : schema.attributes())
    if (attribute.required && !node.has(name) && name != "consumed_inputs")
      throw error<InvalidModel>("the required attribute '{}' is missing", name);
}

void check_count(std::string_view what, int count, int least, int most) {
  if (count >= least && count <= most) return;
  const std::string range = least == most     ? std::to_string(least)
                            : most == INT_MAX ? fmt::format("at least {}", least)
                                              : fmt::format("{} to {}", least, most);
  throw error<InvalidModel>("the number of {} must be {}, not {}", what, range, count);
}

// A node as libonnx's inference and function builders ask about it. They are told no shapes and no
// values, since what a model declares of those is only a hint.
class TypesOnly final : public onnx::InferenceContext, public onnx::FunctionBodyBuildContext {
 public:
  TypesOnly(const Node& node, std::span<const ValueType> inputs)
      : node_(node), inputs_(inputs.size()), outputs_(node.outputs.size()) {
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      ValueType type = inputs[at];
      type.shape.reset();
      to_proto(type, inputs_[at]);
    }
    for (const Attribute& attribute : node.attributes) set({.plain = attribute});
  }

  void set(const SourceAttribute& attribute) {
    to_proto(attribute, attributes_[attribute.plain.name] = {});
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = attributes_.find(name);
    return found == attributes_.end() ? nullptr : &found->second;
  }
  std::size_t getNumInputs() const override { return inputs_.size(); }
  std::size_t getNumOutputs() const override { return outputs_.size(); }
  bool hasInput(std::size_t at) const override { return is_present(node_.inputs, at); }
  bool hasInput(int at) const override { return is_present(node_.inputs, at); }
  bool hasOutput(std::size_t at) override { return is_present(node_.outputs, at); }
  bool hasOutput(int at) const override { return is_present(node_.outputs, at); }
  const onnx::TypeProto* getInputType(std::size_t at) const override {
    return hasInput(at) ? &inputs_[at] : nullptr;
  }
  const onnx::TypeProto* getInputType(int at) const override {
    return getInputType(static_cast<std::size_t>(at));
  }
  onnx::TypeProto* getOutputType(std::size_t at) override { return &outputs_.at(at); }
  const onnx::TensorProto* getInputData(std::size_t) const override { return nullptr; }
  const onnx::SparseTensorProto* getInputSparseData(std::size_t) const override { return nullptr; }
  const onnx::TensorShapeProto* getSymbolicInput(std::size_t) const override { return nullptr; }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string&) override {
    return nullptr;
  }

 private:
  static bool is_present(const std::vector<ValueId>& values, std::size_t at) {
    return at < values.size() && values[at] != kNoValue;
  }

  const Node& node_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  std::map<std::string, onnx::AttributeProto> attributes_;
};

bool are_known(const Node& node, std::span<const ValueType> inputs) {
  for (std::size_t at = 0; at < inputs.size(); ++at)
    if (node.inputs[at] != kNoValue && !is_known(inputs[at])) return false;
  return true;
}

// The type that an input with the same type parameter has, or the only one allowed.
ValueType type_by_constraint(const onnx::OpSchema& schema, const Formal& output,
                             std::span<const ValueType> inputs) {
  const onnx::DataTypeSet& allowed = output.GetTypes();
  if (allowed.size() == 1 && (*allowed.begin())->starts_with(kTensor))
    return {.kind = ValueKind::kTensor, .element = element_in(**allowed.begin())};
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const Formal* input = formal_at(schema.inputs(), at);
    if (input != nullptr && input->GetIsHomogeneous() && is_known(inputs[at]) &&
        input->GetTypeStr() == output.GetTypeStr())
      return inputs[at];
  }
  return {};
}

// Gives a builder the ports of a body and one node in place of the rest. The real nodes are then
// resolved where the model wrote them, so the function's own names cannot capture theirs.
SourceAttribute stand_in(const SourceAttribute& attribute) {
  const std::string& name = attribute.plain.name;
  auto graph = std::make_shared<SourceGraph>();
  SourceNode call{.name = name,
                  .op = std::string(kInlineGraphOp),
                  .domain = std::string(kInternalDomain),
                  .attributes = {{.plain = {"graph", name}}}};
  for (const Port& input : attribute.graph->inputs) {
    call.inputs.push_back(fmt::format("{}_input_{}", name, call.inputs.size()));
    graph->inputs.push_back({call.inputs.back(), input.type});
  }
  for (const Port& output : attribute.graph->outputs) {
    call.outputs.push_back(fmt::format("{}_output_{}", name, call.outputs.size()));
    graph->outputs.push_back({call.outputs.back(), output.type});
  }
  graph->nodes.push_back(std::move(call));
  return {.plain = attribute.plain, .graph = std::move(graph)};
}

// Runs libonnx code, whose exceptions have no common base but the standard's.
template <typename Call>
auto in_libonnx(const Call& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& failure) {
    throw InvalidModel(failure.what());
  }
}

// Of the first parameter that has a choice.
std::set<DType> element_types(const onnx::OpSchema& schema) {
  std::set<DType> first;
  for (const auto* formals : {&schema.inputs(), &schema.outputs()}) {
    for (const Formal& formal : *formals) {
      std::set<DType> types;
      for (const onnx::DataType allowed : formal.GetTypes()) types.insert(element_in(*allowed));
      types.erase(DType::kUndefined);
      if (types.size() > 1) return types;
      if (first.empty()) first = types;
    }
  }
  return first;
}

}  // namespace

std::optional<Schema> Schema::find(const std::string& domain, const std::string& op, int opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset, domain);
  return schema == nullptr ? std::nullopt : std::optional(Schema(*schema));
}

std::optional<Schema> Schema::newest(const std::string& domain, const std::string& op) {
  std::optional<Schema> schema = find(domain, op, INT_MAX);
  while (schema && schema->schema_->deprecated()) schema = find(domain, op, schema->since() - 1);
  return schema;
}

int Schema::since() const { return schema_->since_version(); }

std::set<DType> Schema::data_types() const { return element_types(*schema_); }

bool Schema::has_attribute(const std::string& name) const {
  return schema_->attributes().contains(name);
}

void Schema::check_signature(const Node& node) const {
  check_count("inputs", std::ssize(node.inputs), schema_->min_input(), schema_->max_input());
  check_count("outputs", std::ssize(node.outputs), schema_->min_output(), schema_->max_output());
  for (std::size_t at = 0; at < node.inputs.size(); ++at) {
    const Formal& formal = *formal_at(schema_->inputs(), at);
    if (node.inputs[at] == kNoValue && formal.GetOption() != onnx::OpSchema::Optional)
      throw error<InvalidModel>("input {} ({}) is required", at, formal.GetName());
  }
  check_attributes(*schema_, node);
}

void Schema::check_types(const Node& node, std::span<const ValueType> inputs) const {
  std::map<std::string_view, std::size_t> first_of_parameter;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (!is_known(inputs[at])) continue;
    const Formal& formal = *formal_at(schema_->inputs(), at);
    if (!allows(formal, inputs[at]))
      throw error<InvalidModel>("input {} ({}) has type {}, but opset {} takes {}", at,
                                formal.GetName(), to_string(inputs[at]), node.opset,
                                allowed_types(formal));
    if (!formal.GetIsHomogeneous()) continue;
    const std::size_t first = first_of_parameter.emplace(formal.GetTypeStr(), at).first->second;
    if (inputs[first].kind != inputs[at].kind || inputs[first].element != inputs[at].element)
      throw error<InvalidModel>("inputs {} and {} must have one type, but are {} and {}", first, at,
                                to_string(inputs[first]), to_string(inputs[at]));
  }
}

void Schema::add_defaults(Node& node) const {
  for (const auto& [name, attribute] : schema_->attributes()) {
    if (!attribute.default_value.has_type() || node.has(name)) continue;
    onnx::AttributeProto copy = attribute.default_value;
    node.attributes.push_back({name, ProtoReader().attribute(copy).plain.value});
  }
}

std::vector<ValueType> Schema::infer(const Node& node, std::span<const ValueType> inputs) const {
  std::vector<ValueType> outputs(node.outputs.size());
  bool is_complete = true;
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    if (const Formal* formal = formal_at(schema_->outputs(), at))
      outputs[at] = type_by_constraint(*schema_, *formal, inputs);
    is_complete &= is_known(outputs[at]) || node.outputs[at] == kNoValue;
  }
  if (is_complete || !are_known(node, inputs)) return outputs;

  // libonnx refuses these too, but does not say which value is wrong.
  for (const char* name : {"to", "dtype", "output_dtype", "output_datatype"})
    if (node.integer(name, 0) != 0) dtype_from_code(node.integer(name));
  TypesOnly context(node, inputs);
  in_libonnx([&] { schema_->GetTypeAndShapeInferenceFunction()(context); });
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    const Formal* formal = formal_at(schema_->outputs(), at);
    if (is_known(outputs[at]) || formal == nullptr) continue;
    outputs[at] = from_proto(*context.getOutputType(at));
    outputs[at].shape.reset();
    if (is_known(outputs[at]) && !allows(*formal, outputs[at]))
      throw error<InvalidModel>("output {} would have type {}, but the op gives {}", at,
                                to_string(outputs[at]), allowed_types(*formal));
  }
  return outputs;
}

std::optional<SourceFunction> Schema::function(const Node& node, int opset,
                                               std::span<const ValueType> inputs,
                                               std::span<const SourceAttribute> graphs) const {
  onnx::FunctionProto proto;
  const std::vector<int> built = schema_->context_dependent_function_opset_versions();
  const std::vector<int> fixed = schema_->function_opset_versions();
  // A body may be written for a later opset than the op itself.
  if (!built.empty()) {
    if (!are_known(node, inputs))
      throw error<InvalidModel>("its function body depends on input types, which are unknown");
    TypesOnly context(node, inputs);
    for (const SourceAttribute& graph : graphs) context.set(stand_in(graph));
    if (!in_libonnx([&] {
          return schema_->BuildContextDependentFunction(context, proto, std::max(opset, built[0]));
        }))
      throw error<InvalidModel>("ONNX has no function body for these attributes and types");
  } else if (!fixed.empty()) {
    proto = *schema_->GetFunction(std::max(opset, fixed[0]));
  } else {
    return std::nullopt;
  }
  return ProtoReader().function(proto);
}

DType dtype_named(std::string_view name) {
  for (int code = 1; code <= onnx::TensorProto::DataType_MAX; ++code)
    if (dtype_name(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  return DType::kUndefined;
}

std::optional<int> newest_opset(const std::string& domain) {
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto found = ranges.find(domain);
  return found == ranges.end() ? std::nullopt : std::optional(found->second.second);
}

std::vector<OpFacts> all_op_facts() {
  std::map<std::pair<std::string, std::string>, OpFacts> by_name;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    const int since = schema.since_version();
    OpFacts& facts = by_name
                         .try_emplace({schema.domain(), schema.Name()},
                                      OpFacts{schema.domain(), schema.Name(), since})
                         .first->second;
    if (schema.deprecated()) continue;
    const std::set<DType> types = element_types(schema);
    std::erase_if(facts.types, [&](const auto& entry) { return !types.contains(entry.first); });
    for (const DType type : types) facts.types.emplace(type, since);
    facts.has_function = schema.HasFunction() || schema.HasContextDependentFunction();
    facts.is_random =
        schema.GetNodeDeterminism() == onnx::OpSchema::NodeDeterminism::NonDeterministic;
  }
  std::vector<OpFacts> all;
  for (auto& [name, facts] : by_name) all.push_back(std::move(facts));
  return all;
}

}  // namespace winnow
