#include "graph/authoring/raise_opset.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include "graph/authoring/opset_changes.h"
#include "graph/authoring/recipe_functions.h"
#include "graph/load/schema.h"

namespace winnow {
namespace {

// Carries the opset of a function's node through inlining. ONNX leaves such names to tools.
constexpr std::string_view kOwnOpset = "__opset";

using Imports = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;
using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

void set_default_opset(Imports& imports, int opset) {
  for (int at = imports.size(); at-- > 0;)
    if (is_default_domain(imports[at].domain())) imports.DeleteSubrange(at, 1);
  imports.Add()->set_version(opset);
}

int opset_of(const onnx::FunctionProto& function, int fallback) {
  for (const onnx::OperatorSetIdProto& import : function.opset_import())
    if (is_default_domain(import.domain()))
      return static_cast<int>(std::min<int64_t>(import.version(), INT_MAX));
  return fallback;
}

void note_opset(Nodes& nodes, int opset) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute())
      if (attribute.has_g()) note_opset(*attribute.mutable_g()->mutable_node(), opset);
    if (is_default_domain(node.domain()))
      set_attribute(node, {std::string(kOwnOpset), int64_t{opset}});
  }
}

void inline_functions(onnx::ModelProto& model) {
  const int own = default_opset(model);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    if (const int opset = opset_of(function, own); opset != own)
      note_opset(*function.mutable_node(), opset);
    set_default_opset(*function.mutable_opset_import(), own);
  }
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& failure) {
    throw error<InvalidModel>("its functions cannot be inlined: {}", failure.what());
  }
  if (!model.functions().empty())
    throw error<InvalidModel>(
        "function '{}' cannot be inlined, as it imports a domain at another version than the model",
        model.functions(0).name());
}

// Writes out the defaults that the target lacks or changes, and drops hints that meant nothing.
void settle_attributes(onnx::NodeProto& node, const onnx::OpSchema& source,
                       const onnx::OpSchema* target) {
  for (const auto& [name, formal] : source.attributes()) {
    if (!formal.default_value.has_type() || find_attribute(node, name) != nullptr) continue;
    const bool is_kept = target != nullptr && target->attributes().contains(name) &&
                         target->attributes().at(name).default_value.SerializeAsString() ==
                             formal.default_value.SerializeAsString();
    if (!is_kept) *node.add_attribute() = formal.default_value;
  }
  for (const char* hint : {"consumed_inputs", "is_test", "output_sequence"})
    take_attribute(node, hint);
}

// An attribute of the same name and type, without the weight of a tensor or a body.
Attribute outline_of(const onnx::AttributeProto& attribute) {
  if (attribute.has_g()) return {attribute.name(), std::shared_ptr<Graph>()};
  if (attribute.has_t() || attribute.has_sparse_tensor()) return {attribute.name(), Tensor()};
  onnx::AttributeProto copy = attribute;
  return ProtoReader().attribute(copy).plain;
}

class Raiser {
 public:
  Raiser(onnx::ModelProto& model, int target) : own_(default_opset(model)), target_(target) {
    for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
      for (const auto& [name, type] : declared_types(graph)) context_.names.insert(name);
      for (const onnx::NodeProto& node : graph.node())
        context_.names.insert(node.output().begin(), node.output().end());
    });
  }

  void raise(onnx::GraphProto& graph) {
    RaisedGraph& scope = context_.scopes.emplace_back(RaisedGraph{declared_types(graph)});
    for (const onnx::TensorProto& tensor : graph.initializer())
      scope.constants[tensor.name()] = tensor.dims_size() == 1 ? &tensor : nullptr;
    for (const onnx::ValueInfoProto& input : graph.input()) scope.constants[input.name()] = nullptr;

    Nodes nodes;
    nodes.Swap(graph.mutable_node());
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute())
        if (attribute.has_g()) raise(*attribute.mutable_g());
      const std::optional<onnx::AttributeProto> noted = take_attribute(node, kOwnOpset);
      const int opset = noted ? static_cast<int>(noted->i()) : own_;
      const std::string name =
          node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
      const std::string op = node.op_type();
      try {
        add(std::move(node), opset, graph);
      } catch (const std::exception& failure) {
        throw error<InvalidModel>("node '{}' ({}) cannot be converted from opset {} to {}: {}",
                                  name, op, opset, target_, failure.what());
      }
    }
    context_.scopes.pop_back();
  }

 private:
  void add(onnx::NodeProto node, int opset, onnx::GraphProto& graph) {
    const onnx::OpSchema* source = onnx::OpSchemaRegistry::Schema(node.op_type(), opset, "");
    const onnx::OpSchema* target = onnx::OpSchemaRegistry::Schema(node.op_type(), target_, "");
    if (!is_default_domain(node.domain()) || source == target)
      return append(std::move(node), graph);
    if (opset > target_)
      throw InvalidModel("its function is written for a later version of the op");
    if (source != nullptr) settle_attributes(node, *source, target);
    check(node, opset);

    std::vector<OldNode> after;
    for (const OpsetChange& change : opset_changes()) {
      if (change.since <= opset || change.since > target_ || !change.concerns(node.op_type()))
        continue;
      NodeEdit edit(node, std::max(change.since, kFirstBuilderOpset), target_, context_);
      change.keep_meaning(edit);
      for (OldNode& each : edit.before) add(std::move(each.node), each.opset, graph);
      after.insert(after.begin(), edit.after.begin(), edit.after.end());
    }
    check(node, target_);
    append(std::move(node), graph);
    for (OldNode& each : after) add(std::move(each.node), each.opset, graph);
  }

  // As the loader does, which unlike ONNX's own check takes ops that were deprecated later.
  void check(const onnx::NodeProto& node, int opset) const {
    const std::optional<Schema> schema = Schema::find("", node.op_type(), opset);
    if (!schema) return;
    Node read;
    read.opset = opset;
    std::vector<ValueType> types;
    for (const std::string& input : node.input()) {
      read.inputs.push_back(input.empty() ? kNoValue : 0);
      types.push_back(context_.type_of(input));
    }
    for (const std::string& output : node.output())
      read.outputs.push_back(output.empty() ? kNoValue : 0);
    for (const onnx::AttributeProto& attribute : node.attribute())
      read.attributes.push_back(outline_of(attribute));
    schema->check_signature(read);
    schema->check_types(read, types);
  }

  void append(onnx::NodeProto node, onnx::GraphProto& graph) {
    const onnx::NodeProto& placed = *graph.add_node() = std::move(node);
    const onnx::AttributeProto* value = find_attribute(placed, "value");
    if (placed.op_type() == "Constant" && placed.output_size() == 1 && value != nullptr)
      context_.scopes.back().constants[placed.output(0)] = &value->t();
  }

  int own_;
  int target_;
  RaiseContext context_;
};

void convert(onnx::ModelProto& model, int opset) {
  forget_recipe_functions(model);
  inline_functions(model);
  define_recipe_functions(model);  // Inference reads their bodies.
  infer_shapes(model);
  Raiser(model, opset).raise(*model.mutable_graph());
  set_default_opset(*model.mutable_opset_import(), opset);
  forget_recipe_functions(model);
  define_recipe_functions(model);
}

}  // namespace

void raise_opset(onnx::ModelProto& model, int opset) {
  const int own = default_opset(model);
  set_default_opset(*model.mutable_opset_import(), own);
  if (opset != own) convert(model, opset);
}

void inline_at_opset(onnx::ModelProto& model, int least) {
  const int own = default_opset(model);
  set_default_opset(*model.mutable_opset_import(), own);
  int opset = std::max(least, own);
  for (const onnx::FunctionProto& function : model.functions())
    opset = std::max(opset, opset_of(function, own));
  convert(model, opset);
}

}  // namespace winnow
