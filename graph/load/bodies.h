// How types flow into and out of the bodies of If, Loop, Scan and SequenceMap.
#pragma once

#include <span>
#include <vector>

#include "graph/ir.h"

namespace winnow {

// Whether it is one of those four.
bool is_control_flow(const Node& node);

// The types that the node passes to a body.
std::vector<ValueType> body_input_types(const Node& node, std::span<const ValueType> inputs);

// Throws InvalidModel where the bodies' outputs do not fit the node or one another.
std::vector<ValueType> control_flow_output_types(const Model& model, const Node& node);

}  // namespace winnow
