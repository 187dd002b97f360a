#pragma once

#include <span>
#include <string>

#include "graph/ir.h"

namespace winnow {

// A binary ONNX model that holds only this node. `inputs` has a type for each of the node's inputs
// and then each of its captures, and `outputs` one for each of its outputs; those that are left
// out are ignored. ONNX's checker wants a shape in each.
//
// The model's inputs are the node's, constant or not, in that order and each once, and they keep
// their names. Throws InvalidArgument for an op of kInternalDomain, which ONNX cannot spell.
std::string write_node_model(const Model& model, const Node& node,
                             std::span<const ValueType> inputs, std::span<const ValueType> outputs);

}  // namespace winnow
