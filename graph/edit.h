// Editing the IR, for the loader's rules and for passes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/ir.h"

namespace winnow {

// The end of a Slice that takes all the rest.
inline constexpr std::int64_t kToTheEnd = INT64_MAX;

// The opset of the standard nodes that a Builder adds.
inline constexpr int kBuilderOpset = 27;

// Adds the nodes that stand for `origin`, or for part of it. They get their attribute
// defaults, but are not checked.
class Builder {
 public:
  Builder(Model& model, std::vector<Node>& nodes, const Node& origin);

  // References into Model::values do not outlive a call to any of these.
  ValueId constant(Tensor tensor);
  ValueId list(const std::vector<std::int64_t>& values);  // An int64 constant of rank 1.

  // A node with one output, a tensor of `type`.
  ValueId add(std::string_view op, DType type, std::vector<ValueId> inputs,
              std::vector<Attribute> attributes = {});

  // A node whose one output is a value that exists.
  void define(ValueId output, std::string_view op, std::vector<ValueId> inputs,
              std::vector<Attribute> attributes = {});

  ValueId cast(ValueId value, DType type);
  ValueId shape_of(ValueId value) { return add("Shape", DType::kInt64, {value}); }
  ValueId concat(std::vector<ValueId> parts, std::int64_t axis = 0);
  ValueId reshape(ValueId value, ValueId shape);  // A 0 in `shape` is a length.

  DType element(ValueId value) const { return model_.values[value].type.element; }
  const Model& model() const { return model_; }

 private:
  Model& model_;
  std::vector<Node>& nodes_;
  std::string name_;
  std::vector<std::string> sources_;
};

ValueId add_value(Model& model, ValueInfo info);
void set_constant(ValueInfo& info, Value value);

// Null unless the value is a constant tensor. `value` may be kNoValue.
const Tensor* constant_tensor(const Model& model, ValueId value);

// kNoValue where the node has no such input.
ValueId input_at(const Node& node, int position);

// Whether it is this op of the default domain.
bool is_op(const Node& node, std::string_view op);

// Turns the node into another op of the default domain, keeping its name and outputs.
void become(Node& node, std::string_view op, std::vector<ValueId> inputs,
            std::vector<Attribute> attributes = {});

void set_attribute(Node& node, Attribute attribute);
void drop_attribute(Node& node, std::string_view name);

// The node's bodies, in the order of its attributes.
std::vector<Graph*> subgraphs(const Node& node);

// Sets Node::captures at every depth. Constants are not listed: they belong to no graph.
void update_captures(Model& model);

}  // namespace winnow
