// From the caller's spelling of an op to the target opset's, by comparing their schemas.
#include <fmt/ranges.h>
#include <onnx/defs/function.h>
#include <onnx/shape_inference/implementation.h>

#include <cctype>

#include "core/elements.h"
#include "graph/authoring/draft.h"
#include "graph/authoring/vocabulary.h"
#include "graph/load/schema.h"

namespace winnow {
namespace {

using onnx::OpSchema;
using AttributeProto = onnx::AttributeProto;

// "LessOrEqual" and "less_or_equal" are one name.
std::string folded(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name)
    if (letter != '_') letters += static_cast<char>(std::tolower(letter));
  return letters;
}

const OpSchema& newest_schema(const std::string& op) {
  static const std::map<std::string, std::string> kOps = [] {
    std::map<std::string, std::string> ops;
    for (const OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas())
      if (schema.domain().empty() && !schema.deprecated())
        ops[folded(schema.Name())] = schema.Name();
    return ops;
  }();
  const auto found = kOps.find(folded(op));
  if (found == kOps.end()) throw invalid("ONNX has no op '{}', or has withdrawn it", op);
  return *find_schema(found->second, *newest_opset(""));
}

const OpSchema::FormalParameter& formal_at(const OpSchema& schema, std::size_t position) {
  return schema.inputs()[std::min(position, schema.inputs().size() - 1)];
}

std::optional<std::size_t> position_of(const OpSchema& schema, std::string_view input) {
  for (std::size_t at = 0; at < schema.inputs().size(); ++at)
    if (folded(schema.inputs()[at].GetName()) == folded(input)) return at;
  return std::nullopt;
}

void set_input(Exprs& inputs, std::size_t position, const Expr& expr) {
  inputs.resize(std::max(inputs.size(), position + 1));
  inputs[position] = expr;
}

int default_output_count(const OpSchema& schema, const Invocation& call) {
  if (call.op != "Split") return std::max(schema.min_output(), 1);
  const int64_t count =
      call.input(1) ? exprs::known_length(call.input(1), 0) : call.integer("num_outputs", 0);
  if (count < 1 || count > INT_MAX) throw invalid("Split: the number of outputs is unknown");
  return static_cast<int>(count);
}

bool allows(const OpSchema::FormalParameter& formal, DType type) {
  const std::string name = fmt::format("tensor({})", type);
  return std::any_of(formal.GetTypes().begin(), formal.GetTypes().end(),
                     [&](onnx::DataType allowed) { return *allowed == name; });
}

// That of the inputs with the same type parameter, or else the likeliest that is allowed.
DType type_for_literal(const OpSchema& schema, const Exprs& inputs, std::size_t position) {
  const auto& formal = formal_at(schema, position);
  DType natural = natural_type(inputs[position]);
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (!inputs[at] || formal_at(schema, at).GetTypeStr() != formal.GetTypeStr()) continue;
    if (!inputs[at].data().is_literal) return inputs[at].type().element;
    if (natural_type(inputs[at]) == DType::kFloat32) natural = DType::kFloat32;
  }
  for (const DType type : {natural, DType::kInt64, DType::kFloat32, DType::kInt32, DType::kBool})
    if (allows(formal, type)) return type;
  return natural;
}

// One number may stand for a list of one.
bool is_list(const OpSchema& schema, std::size_t position) {
  const std::string& name = formal_at(schema, position).GetName();
  for (const char* list : {"axes", "starts", "ends", "steps", "shape", "repeats"})
    if (name == list) return true;
  return schema.Name() == "TopK" && position == 1;
}

void place_inputs(Draft& draft, const OpSchema& schema, Exprs& inputs) {
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  if (std::ssize(inputs) > schema.max_input())
    throw invalid("it takes at most {} inputs, not {}", schema.max_input(), inputs.size());
  const Exprs given = inputs;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    Expr& input = inputs[at];
    if (!input) continue;
    const bool is_literal = input.data().is_literal;
    const bool is_scalar = input.type().shape && input.type().shape->empty();
    if (is_scalar && is_list(schema, at))
      input = constant_of(input) != nullptr ? Expr(exprs::integers_of(input, "a list"))
                                            : exprs::unsqueeze(input, 0);
    input = draft.place(input, is_literal ? type_for_literal(schema, given, at) : DType{});
  }
}

AttributeProto to_attribute(const OpSchema::Attribute& formal, const Expr& expr) {
  const std::string what = fmt::format("its {}", formal.name);
  const Tensor* tensor = constant_of(expr);
  if (tensor == nullptr) throw error<Inexpressible>("{} must be constant", what);
  const auto reals = [&] {
    const Tensor floats = convert_constant(*tensor, DType::kFloat32);
    return std::vector(floats.values<float>().begin(), floats.values<float>().end());
  };
  Attribute attribute{formal.name};
  if (formal.type == AttributeProto::INT) {
    attribute.value = exprs::integer_of(expr, what);
  } else if (formal.type == AttributeProto::INTS) {
    attribute.value = exprs::integers_of(expr, what);
  } else if (formal.type == AttributeProto::FLOAT && tensor->size() == 1) {
    attribute.value = reals()[0];
  } else if (formal.type == AttributeProto::FLOATS) {
    attribute.value = reals();
  } else if (formal.type == AttributeProto::STRING) {
    attribute.value = exprs::text_of(expr, what);
  } else if (formal.type == AttributeProto::STRINGS) {
    const auto texts = tensor->values<std::string>();
    attribute.value = std::vector(texts.begin(), texts.end());
  } else if (formal.type == AttributeProto::TENSOR) {
    const Tensor typed = convert_constant(*tensor, natural_type(expr));
    attribute.value = expr.data().is_literal && typed.rank() == 0 ? typed.view({1}) : typed;
  } else {
    throw invalid("{} must be of type {}", what, AttributeProto::AttributeType_Name(formal.type));
  }
  AttributeProto proto;
  to_proto(SourceAttribute{.plain = std::move(attribute)}, proto);
  return proto;
}

bool is_default(const OpSchema::Attribute& formal, const Expr& expr) {
  const Tensor* fallback = nullptr;
  const Expr held = attribute_value(formal.default_value);
  if ((fallback = constant_of(held)) == nullptr) return false;
  return identical(*fallback, *constant_of(attribute_value(to_attribute(formal, expr))));
}

struct Spelled {
  onnx::NodeProto node;
  Exprs inputs;
};

Spelled spell(const Invocation& call, const OpSchema& source, const OpSchema& target) {
  Spelled result;
  result.node.set_op_type(target.Name());
  const auto set_attribute = [&](const std::string& name, const Expr& value) {
    const auto found = target.attributes().find(name);
    if (found == target.attributes().end()) return false;
    *result.node.add_attribute() = to_attribute(found->second, value);
    return true;
  };
  for (std::size_t at = 0; at < call.inputs.size(); ++at) {
    if (!call.inputs[at]) continue;
    const std::string& name = formal_at(source, at).GetName();
    const bool keeps_place = source.inputs().size() == target.inputs().size() || at == 0;
    if (const auto position = keeps_place ? std::optional(at) : position_of(target, name)) {
      set_input(result.inputs, *position, call.inputs[at]);
    } else if (!set_attribute(name == "constant_value" ? "value" : folded(name), call.inputs[at])) {
      throw error<Inexpressible>("it has no input '{}'", name);
    }
  }
  for (const auto& [name, value] : call.attributes)
    if (!set_attribute(name, value) && !is_default(source.attributes().at(name), value))
      throw error<Inexpressible>("it has no attribute '{}'", name);
  for (const Expr& input : result.inputs) result.node.add_input(input ? input.name() : "");
  for (int at = 0; at < call.outputs; ++at) result.node.add_output(fmt::format("output {}", at));
  return result;
}

std::vector<onnx::TypeProto> types_of(const Exprs& inputs) {
  std::vector<onnx::TypeProto> types(inputs.size());
  for (std::size_t at = 0; at < inputs.size(); ++at)
    if (inputs[at]) to_proto(inputs[at].type(), types[at]);
  return types;
}

bool are_typed(const Exprs& inputs) {
  return std::all_of(inputs.begin(), inputs.end(), [](const Expr& input) {
    return !input || input.type().element != DType::kUndefined;
  });
}

void check_input_types(const std::string& op, int opset, const Exprs& inputs) {
  Node node;
  node.opset = opset;
  std::vector<ValueType> types;
  for (const Expr& input : inputs) types.push_back(input ? input.type() : ValueType{});
  try {
    Schema::find("", op, opset)->check_types(node, types);
  } catch (const InvalidModel& failure) {
    throw Inexpressible(failure.what());
  }
}

// libonnx gives up on these ops' shapes where an argument is computed, though the rank is plain.
int64_t evident_rank(const std::string& op, const Exprs& inputs) {
  if (inputs.empty()) return -1;
  const auto& first = inputs[0].type().shape;
  if (op == "ConstantOfShape") return exprs::known_length(inputs[0], 0);
  if (op == "Reshape") return exprs::known_length(inputs[1], 0);
  if (op == "NonZero") return 2;
  if (op == "Range") return 1;
  if (!first) return -1;
  if (op == "Expand" && exprs::known_length(inputs[1], 0) >= 0)
    return std::max(std::ssize(*first), exprs::known_length(inputs[1], 0));
  for (const char* keeps_rank : {"Slice", "Pad", "TopK", "Tile", "Resize", "Upsample", "Split"})
    if (op == keeps_rank) return std::ssize(*first);
  return -1;
}

std::vector<ValueType> infer(const OpSchema& schema, Spelled& spelled, bool may_fail) {
  const auto& [node, inputs] = spelled;
  std::vector<ValueType> outputs(node.output_size());
  if (!are_typed(inputs)) return outputs;
  std::vector<onnx::TypeProto> types = types_of(inputs);
  std::vector<onnx::TensorProto> constants(inputs.size());
  std::unordered_map<std::string, onnx::TypeProto*> types_by_name;
  std::unordered_map<std::string, const onnx::TensorProto*> constants_by_name;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (!inputs[at]) continue;
    types_by_name[inputs[at].name()] = &types[at];
    constexpr int64_t kLongestShapeArgument = 4096;
    const Tensor* constant = constant_of(inputs[at]);
    if (constant == nullptr || constant->size() > kLongestShapeArgument) continue;
    to_proto(*constant, constants[at]);
    constants_by_name[inputs[at].name()] = &constants[at];
  }
  const std::unordered_map<std::string, const onnx::SparseTensorProto*> no_sparse_constants;
  const onnx::ShapeInferenceOptions options;
  onnx::shape_inference::InferenceContextImpl context(
      spelled.node, types_by_name, constants_by_name, no_sparse_constants, options);
  // The first LessOrEqual and GreaterOrEqual infer no shape.
  const OpSchema& rule = schema.Name().ends_with("OrEqual") ? newest_schema(schema.Name()) : schema;
  try {
    rule.GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception& failure) {
    if (!may_fail) throw InvalidArgument(failure.what());
  }
  try {
    schema.CheckInputOutputType(context);
  } catch (const std::exception& failure) {
    throw Inexpressible(failure.what());
  }
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    outputs[at] = from_proto(*context.getOutputType(at));
    if (outputs[at].shape || may_fail) continue;
    if (const int64_t rank = evident_rank(schema.Name(), inputs); rank >= 0)
      outputs[at].shape.emplace(rank);
  }
  return outputs;
}

// The opset lacks the op, but ONNX may define it by others.
Exprs expand(Draft& draft, const Invocation& call, const OpSchema& source) {
  Spelled spelled = spell(call, source, source);
  for (const auto& [name, formal] : source.attributes())
    if (formal.default_value.has_type() && !call.attribute(name))
      *spelled.node.add_attribute() = formal.default_value;
  onnx::FunctionProto function;
  if (source.HasFunction()) {
    function = *source.GetFunction(source.function_opset_versions().front());
  } else if (!source.HasContextDependentFunction() || !are_typed(call.inputs) ||
             !source.BuildContextDependentFunction(
                 onnx::FunctionBodyBuildContextImpl(spelled.node, types_of(call.inputs)), function,
                 source.context_dependent_function_opset_versions().front())) {
    throw Inexpressible("there is no such op");
  }
  Exprs outputs = import_function(draft, function, call.inputs, spelled.node);
  outputs.resize(call.outputs);
  const std::vector<ValueType> types = infer(source, spelled, true);
  for (int at = 0; at < call.outputs; ++at)
    if (types[at].shape) outputs[at] = draft.expr(outputs[at].name(), types[at]);
  return outputs;
}

// Ops that had another name.
const OpSchema* find_target(const std::string& op, int opset) {
  if (op == "Resize" && opset < 10) return find_schema("Upsample", opset);
  if (op == "ScatterElements" && opset < 11) return find_schema("Scatter", opset);
  return find_schema(op, opset);
}

Exprs add_checked(Draft& draft, Invocation& call) {
  const OpSchema& source = *find_schema(call.op, call.opset);
  place_inputs(draft, source, call.inputs);
  for (int at = 0; at < std::max<int>(source.min_input(), call.inputs.size()); ++at)
    if (!call.input(at) && formal_at(source, at).GetOption() != OpSchema::Optional)
      throw invalid("{} needs its input '{}'", call.op, formal_at(source, at).GetName());
  for (const auto& [name, value] : call.attributes)
    if (!source.attributes().contains(name)) throw invalid("there is no attribute '{}'", name);
  check_input_types(call.op, call.opset, call.inputs);

  const OpSchema* target = find_target(call.op, draft.opset);
  GraphBuilder graph = draft.builder();
  if (target != &source)
    if (std::optional<Exprs> outputs = adapt_to_opset(graph, call)) return *outputs;
  if (target == nullptr) return expand(draft, call, source);

  place_inputs(draft, source, call.inputs);
  Spelled spelled = spell(call, source, *target);
  try {
    target->Verify(spelled.node);
  } catch (const std::exception& failure) {
    throw Inexpressible(failure.what());
  }
  check_input_types(target->Name(), draft.opset, spelled.inputs);
  const std::vector<ValueType> types = infer(*target, spelled, call.is_imported);
  return draft.add_node(std::move(spelled.node), spelled.inputs, types);
}

}  // namespace

const OpSchema* find_schema(const std::string& op, int opset) {
  const OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset, "");
  return schema != nullptr && !schema->deprecated() ? schema : nullptr;
}

Invocation bind_arguments(const std::string& op, const Exprs& inputs, const NamedExprs& named,
                          int outputs) {
  const OpSchema& schema = newest_schema(op);
  Invocation call{.op = schema.Name(), .opset = *newest_opset(""), .inputs = inputs};
  for (const auto& [name, expr] : named) {
    const bool is_attribute = schema.attributes().contains(name);
    const std::optional<std::size_t> position = position_of(schema, name);
    if (!is_attribute && !position) {
      std::vector<std::string> known;
      for (const auto& formal : schema.inputs()) known.push_back(formal.GetName());
      for (const auto& [attribute, formal] : schema.attributes()) known.push_back(attribute);
      std::sort(known.begin() + std::ssize(schema.inputs()), known.end());
      throw invalid("{} has no argument '{}'; it has {}", call.op, name, fmt::join(known, ", "));
    }
    if (is_attribute ? call.attribute(name) : call.input(*position))
      throw invalid("{}: '{}' is given twice", call.op, name);
    if (expr && is_attribute) call.attributes[name] = expr;
    if (expr && !is_attribute) set_input(call.inputs, *position, expr);
  }
  call.outputs = outputs != 0 ? outputs : default_output_count(schema, call);
  if (call.outputs < schema.min_output() || call.outputs > schema.max_output())
    throw invalid("{} cannot give {} outputs", call.op, call.outputs);
  if (call.op == "Split" && !call.input(1)) call.attributes.emplace("num_outputs", call.outputs);
  return call;
}

Exprs add_invocation(Draft& draft, Invocation call) {
  try {
    return add_checked(draft, call);
  } catch (Inexpressible& obstacle) {
    obstacle.add_context(call.op);
    throw;
  }
}

Expr attribute_value(const AttributeProto& attribute) {
  if (!attribute.has_type() || attribute.has_g() || attribute.has_tp()) return {};
  AttributeProto copy = attribute;
  const Attribute read = ProtoReader().attribute(copy).plain;
  return std::visit(
      []<typename T>(const T& value) -> Expr {
        if constexpr (std::is_same_v<T, Tensor>) {
          return value;
        } else if constexpr (kDTypeOf<T> != DType::kUndefined) {
          return Tensor::of<T>({}, {value});
        } else if constexpr (std::ranges::range<T>) {
          return Tensor::of({std::ssize(value)}, value);
        } else {
          return {};
        }
      },
      read.value);
}

}  // namespace winnow
