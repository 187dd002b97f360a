// What each opset changed about ONNX's ops, as edits that keep an older node's meaning.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <unordered_set>

#include "core/errors.h"
#include "graph/authoring/model_file.h"

namespace winnow {

// Null, or nothing, where the node lacks the attribute.
const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name);
std::optional<onnx::AttributeProto> take_attribute(onnx::NodeProto& node, std::string_view name);

void set_attribute(onnx::NodeProto& node, Attribute attribute);

struct RaisedGraph {
  TypesByName types;
  std::unordered_map<std::string, const onnx::TensorProto*> constants;  // Null for one that is not.
};

struct RaiseContext {
  std::unordered_set<std::string> names;  // Of all values, at any depth.
  std::deque<RaisedGraph> scopes;         // The graph at hand comes last.

  ValueType type_of(const std::string& name) const;
};

struct OldNode {
  onnx::NodeProto node;
  int opset;
};

// One node on its way through one change. New nodes are spelled for the opset of that change.
class NodeEdit {
 public:
  NodeEdit(onnx::NodeProto& edited, int opset, int target, RaiseContext& context)
      : node(edited), opset_(opset), target_(target), context_(context) {}

  // These throw where shape inference has not found the answer.
  DType element(int input) const;
  int rank(int input) const;

  std::optional<int> rank_if_known(int input) const;
  std::optional<std::vector<double>> known_list(int input) const;
  int target() const { return target_; }

  // Each adds a node before this one, and gives the name of its result.
  std::string add(const char* op, const std::vector<std::string>& inputs,
                  std::vector<Attribute> attributes = {});
  std::string constant(const Tensor& tensor);
  std::string list(const Extents& values) {
    return constant(Tensor::of({std::ssize(values)}, values));
  }
  std::string real_like(int input, float value);

  // Passes an output through another op, whose first input it becomes.
  void follow(int output, const char* op, std::vector<std::string> inputs,
              std::vector<Attribute> attributes = {});

  onnx::NodeProto& node;
  std::vector<OldNode> before;
  std::vector<OldNode> after;

 private:
  std::string fresh_name(std::string_view hint);
  OldNode make(const char* op, const std::vector<std::string>& inputs, const std::string& output,
               std::vector<Attribute> attributes) const;

  int opset_;
  int target_;
  RaiseContext& context_;
};

struct OpsetChange {
  int since;
  std::string_view ops;  // Between spaces.
  void (*keep_meaning)(NodeEdit&);

  bool concerns(const std::string& op) const {
    return ops.find(" " + op + " ") != std::string_view::npos;
  }
};

// In order of `since`. Ops that only gained types, or choices with a default, are not listed.
std::span<const OpsetChange> opset_changes();

}  // namespace winnow
