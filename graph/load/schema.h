// What ONNX says about its operators, free of protobuf.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "graph/load/source.h"

namespace winnow_onnx {
class OpSchema;
}
namespace onnx = winnow_onnx;

namespace winnow {

// In the body of a schema's function, an op of kInternalDomain that stands for the nodes of a
// graph attribute of the call. Its attribute "graph" names which.
inline constexpr std::string_view kInlineGraphOp = "InlineGraph";

struct VendorOp;

// One version of one operator.
class Schema {
 public:
  // The version in force at `opset`.
  static std::optional<Schema> find(const std::string& domain, const std::string& op, int opset);

  // The last version that is not deprecated.
  static std::optional<Schema> newest(const std::string& domain, const std::string& op);

  static Schema of(const VendorOp& op);

  int since() const;
  bool has_attribute(const std::string& name) const;

  // Throws InvalidModel unless the node's attributes, and its numbers of inputs and outputs, fit.
  void check_signature(const Node& node) const;

  // Likewise for the types of the inputs, as far as they are known.
  void check_types(const Node& node, std::span<const ValueType> inputs) const;

  // Where an attribute should be a number and is a list of one, puts the number in its place.
  void unwrap_single_numbers(Node& node) const;

  // Adds the attributes that the node lacks and that have a default.
  void add_defaults(Node& node) const;

  // The element types of its data: the first input or output that may have more than one.
  std::set<DType> data_types() const;

  // The kind and element type of each output of a node that has no subgraph.
  std::vector<ValueType> infer(const Node& node, std::span<const ValueType> inputs) const;

  // The function that stands for this call, if the op has one. `graphs` are the call's bodies.
  std::optional<SourceFunction> function(const Node& node, int opset,
                                         std::span<const ValueType> inputs,
                                         std::span<const SourceAttribute> graphs) const;

 private:
  explicit Schema(const onnx::OpSchema& schema) : schema_(&schema) {}

  const onnx::OpSchema* schema_;
};

// The inverse of dtype_name(). kUndefined where there is no such type.
DType dtype_named(std::string_view name);

// The last opset of a domain that ONNX defines; nothing for any other domain.
std::optional<int> newest_opset(const std::string& domain);

struct OpFacts {
  std::string domain;
  std::string op;
  int first_opset = 1;

  // Of the last version that is not deprecated.
  std::map<DType, int> types;  // The elements of its data, and the opset that allowed each.
  bool has_function = false;
  bool is_random = false;
};

// Every operator that ONNX defines, sorted by domain and name.
std::vector<OpFacts> all_op_facts();

}  // namespace winnow
