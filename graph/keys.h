// Bytes that are equal only for equal things. There are none for what is large or has a subgraph.
#pragma once

#include "graph/ir.h"

namespace winnow {

// Of what a node does to its inputs: its op, its attributes and the outputs that it gives.
std::optional<std::string> operation_key(const Node& node);

std::optional<std::string> tensor_key(const Tensor& tensor);

}  // namespace winnow
