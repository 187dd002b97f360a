// What an OnnxModel holds. Edits work on the protobuf, so that all they leave alone survives.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "graph/load/onnx/protos.h"
#include "winnow/onnx_model.h"

namespace winnow {

inline constexpr int kFirstBuilderOpset = 9;

// Large tensors are held beside the protobuf, which is then cheap to copy. There they are marked
// as external, and their location is a key of `tensors`.
struct Weights {
  std::map<std::string, Tensor> tensors;

  // For each file of external data that was read, the model that it belongs to.
  std::map<std::string, std::string> files;

  // Fills in all of `proto` but its name.
  void store(const Tensor& tensor, onnx::TensorProto& proto);
  void add(const Weights& other);
};

// The main graph is in running order.
struct ModelFile {
  onnx::ModelProto proto;
  Weights weights;
};

// Visits a graph and the bodies in it, at any depth.
void for_each_graph(onnx::GraphProto& graph, FunctionRef<void(onnx::GraphProto&)> visit);

// A node's inputs, and what its bodies read from outside them.
std::vector<std::string> names_read(const onnx::NodeProto& node);

// Drops what no output needs, apart from inputs.
void prune(onnx::GraphProto& graph);

inline bool is_default_domain(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

int default_opset(const onnx::ModelProto& model);

// Raises the IR version to the lowest that the opsets allow.
void fit_ir_version(onnx::ModelProto& model);

// The type of each value of the main graph: as declared, and else as inferred.
using TypesByName = std::unordered_map<std::string, ValueType>;
TypesByName declared_types(const onnx::GraphProto& graph);

// Fills in value_info, and leaves it as it is where ONNX's inference fails.
void infer_shapes(onnx::ModelProto& model);

}  // namespace winnow
