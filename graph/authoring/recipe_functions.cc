#include "graph/authoring/recipe_functions.h"

#include <algorithm>
#include <set>

#include "graph/authoring/draft.h"
#include "graph/authoring/recipes/sample_graph.h"
#include "graph/recipe_domain.h"

namespace winnow {
namespace {

constexpr int kDomainVersion = 1;
constexpr int64_t kFirstIrVersionWithFunctions = 8;

struct RecipeFunction {
  std::string_view name;
  int first_opset;
  void (*write_body)(GraphBuilder&);
};

constexpr RecipeFunction kFunctions[] = {{"Sample", 18, exprs::write_sample_body},
                                         {"SampleTopP", 11, exprs::write_sample_top_p_body}};

const RecipeFunction* find_function(std::string_view domain, std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &RecipeFunction::name);
  return domain == kRecipeDomain && found != std::end(kFunctions) ? found : nullptr;
}

onnx::FunctionProto write(const RecipeFunction& definition, int opset) {
  GraphBuilder builder(opset);
  definition.write_body(builder);
  const OnnxModel body = builder.build();
  const onnx::GraphProto& graph = body.file().proto.graph();

  onnx::FunctionProto function;
  function.set_name(std::string(definition.name));
  function.set_domain(std::string(kRecipeDomain));
  function.add_opset_import()->set_version(opset);
  for (const onnx::ValueInfoProto& input : graph.input()) function.add_input(input.name());
  for (const onnx::ValueInfoProto& output : graph.output()) function.add_output(output.name());
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    onnx::NodeProto& node = *function.add_node();
    node.set_op_type("Constant");
    node.add_output(tensor.name());
    onnx::AttributeProto& value = *node.add_attribute();
    value.set_name("value");
    value.set_type(onnx::AttributeProto::TENSOR);
    *value.mutable_t() = tensor;
  }
  function.mutable_node()->MergeFrom(graph.node());
  return function;
}

}  // namespace

Exprs call_recipe_function(const std::string& name, const Exprs& inputs,
                           const std::vector<ValueType>& outputs) {
  Draft& draft = *GraphBuilder::of(inputs).constant(0).data().draft;
  if (draft.opset < find_function(kRecipeDomain, name)->first_opset)
    throw error<Inexpressible>("the body of {} lacks ops", name);
  onnx::NodeProto node;
  node.set_op_type(name);
  node.set_domain(std::string(kRecipeDomain));
  return draft.add_node(std::move(node), inputs, outputs);
}

void define_recipe_functions(onnx::ModelProto& model) {
  std::set<const RecipeFunction*> missing;
  for_each_graph(*model.mutable_graph(), [&](onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node())
      if (const RecipeFunction* function = find_function(node.domain(), node.op_type()))
        missing.insert(function);
  });
  for (const onnx::FunctionProto& function : model.functions())
    missing.erase(find_function(function.domain(), function.name()));
  if (missing.empty()) return;

  for (const RecipeFunction* function : missing)
    *model.add_functions() = write(*function, default_opset(model));
  model.set_ir_version(std::max(model.ir_version(), kFirstIrVersionWithFunctions));
  if (std::ranges::count(model.opset_import(), kRecipeDomain, &onnx::OperatorSetIdProto::domain))
    return;
  onnx::OperatorSetIdProto& import = *model.add_opset_import();
  import.set_domain(std::string(kRecipeDomain));
  import.set_version(kDomainVersion);
}

void forget_recipe_functions(onnx::ModelProto& model) {
  for (int at = model.functions_size(); at-- > 0;)
    if (find_function(model.functions(at).domain(), model.functions(at).name()) != nullptr)
      model.mutable_functions()->DeleteSubrange(at, 1);
}

}  // namespace winnow
