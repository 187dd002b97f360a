// The graph that a GraphBuilder and its expressions share.
#pragma once

#include <unordered_set>

#include "graph/authoring/expr.h"
#include "graph/authoring/model_file.h"

namespace winnow_onnx {
class OpSchema;
}
namespace onnx = winnow_onnx;

namespace winnow {

class Draft : public std::enable_shared_from_this<Draft> {
 public:
  // While one lives, nodes go into its graph.
  class Body {
   public:
    Body(Draft& draft, const std::string& name);
    Body(const Body&) = delete;
    ~Body() { draft_.scopes_.pop_back(); }

    Expr add_input(const ValueType& type);
    onnx::GraphProto finish(const Exprs& outputs);

   private:
    Draft& draft_;
    onnx::GraphProto graph_;
  };

  Draft(ModelFile start, int opset);

  GraphBuilder builder();

  // Takes `hint` itself if that is free.
  std::string fresh_name(const std::string& hint);

  // An expression for a value of the current graph.
  Expr expr(std::string name, ValueType type, std::optional<Tensor> constant = {});

  // Adds an initializer where the expression is a constant outside the graph, and otherwise checks
  // that the current graph can read it. Only a literal takes `type`.
  Expr place(const Expr& expr, DType type = DType::kUndefined);

  // Adds a node as it is, giving it names and an output of each type.
  Exprs add_node(onnx::NodeProto node, const Exprs& inputs, const std::vector<ValueType>& outputs);

  onnx::GraphProto& graph() { return *scopes_.back().graph; }
  bool is_in_body() const { return scopes_.size() > 1; }

  ModelFile file;
  int opset;
  std::unordered_set<std::string> names;  // Of values and nodes, at any depth.
  TypesByName inherited;                  // The values of the model that it started from.
  std::vector<std::pair<std::string, Port>>
      outputs;                 // Each name, and the value that it stands for.
  bool is_explaining = false;  // See explaining_opset().

 private:
  struct Scope {
    onnx::GraphProto* graph;
    int id;
  };

  std::vector<Scope> scopes_;
  int bodies_ = 0;
  std::unordered_map<std::string, int> suffixes_;
  std::unordered_map<std::string, std::string> small_constants_;  // Names, by content.
};

// The version in force at `opset`, or null.
const onnx::OpSchema* find_schema(const std::string& op, int opset);

// Places the arguments as the newest schema has them.
Invocation bind_arguments(const std::string& op, const Exprs& inputs, const NamedExprs& named,
                          int outputs);

// Adds the call as the draft's opset spells it.
Exprs add_invocation(Draft& draft, Invocation call);

// A constant with the attribute's value; an empty expression for a graph or a type.
Expr attribute_value(const onnx::AttributeProto& attribute);

// Adds the function's nodes, with the attributes of `call`.
Exprs import_function(Draft& draft, const onnx::FunctionProto& function, const Exprs& inputs,
                      const onnx::NodeProto& call);

}  // namespace winnow
