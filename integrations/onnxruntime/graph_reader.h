// From ONNX Runtime's view of a graph to winnow's.
#pragma once

#include "integrations/onnxruntime/api.h"
#include "integrations/onnxruntime/policy.h"

namespace winnow::ort {

// `nodes` are a graph's, in topological order.
std::vector<NodeFacts> describe_nodes(const std::vector<Ort::ConstNode>& nodes);

struct RegionModel {
  std::string text;  // In protobuf's text format. Its outputs are those of the fused node.
  std::vector<std::size_t> inputs;  // Which of the fused node's inputs it takes.
};

// Small constants go into the model. Large ones stay inputs, so that no weight is held twice.
RegionModel write_region(Ort::ConstGraph graph, Ort::ConstNode fused);

// A model of just these nodes, which gives all their outputs. It shows whether winnow loads them.
std::string write_trial(Ort::ConstGraph graph, const std::vector<Ort::ConstNode>& nodes);

}  // namespace winnow::ort
