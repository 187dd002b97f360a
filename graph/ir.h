// The typed graph that loading yields. Nodes are in the newest spelling of their op, in an order
// that runs, with the schema's attribute defaults filled in.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "winnow/value.h"

namespace winnow {

// An index into Model::values. Ids are unique across a model, so a subgraph reads an outer value
// simply by its id.
using ValueId = std::int32_t;

// An optional input or output that is left out.
inline constexpr ValueId kNoValue = -1;

// The domain of ops that only passes create.
inline constexpr std::string_view kInternalDomain = "winnow";

struct Graph;

struct Attribute {
  std::string name;
  std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
               std::vector<float>, std::vector<std::string>, std::shared_ptr<Graph>, ValueType>
      value;
};

struct Node {
  Node();
  Node(const Node&);
  Node(Node&&) noexcept;
  Node& operator=(const Node&);
  Node& operator=(Node&&) noexcept;
  ~Node();

  std::string name;  // Never empty.
  std::string op;
  std::string domain;  // Empty for ai.onnx.
  int opset = 0;       // The version that the model imports for `domain`.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> captures;  // Outer values that its subgraphs read, at any depth.
  std::vector<Attribute> attributes;
  std::vector<std::string> sources;  // The names of the model's nodes that it stands for.

  bool has(std::string_view attribute) const;

  // Each throws InvalidModel where the attribute is absent or has another type.
  std::int64_t integer(std::string_view attribute) const;
  float real(std::string_view attribute) const;
  const std::string& text(std::string_view attribute) const;
  const Tensor& tensor(std::string_view attribute) const;
  const Graph& graph(std::string_view attribute) const;
  const ValueType& type(std::string_view attribute) const;

  // For attributes with no default, or that older versions of the op lack.
  std::int64_t integer(std::string_view attribute, std::int64_t fallback) const;
  float real(std::string_view attribute, float fallback) const;
  std::string_view text(std::string_view attribute, std::string_view fallback) const;
  bool flag(std::string_view attribute) const { return integer(attribute, 0) != 0; }

  // Empty where absent.
  const std::vector<std::int64_t>& integers(std::string_view attribute) const;
  const std::vector<float>& reals(std::string_view attribute) const;
  const std::vector<std::string>& texts(std::string_view attribute) const;
};

struct Graph {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;
};

struct ValueInfo {
  std::string name;
  ValueType type;  // The kind and element type are inferred. The shape is only as declared.
  std::optional<Value> constant;  // An initializer, a Constant node, or something folded.
};

struct Port {
  std::string name;
  ValueType type;  // As declared.

  // Of an input that is also an initializer.
  std::optional<Value> default_value;
};

struct Model {
  std::vector<ValueInfo> values;
  Graph main;

  // One for each of main.inputs and main.outputs.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

}  // namespace winnow
