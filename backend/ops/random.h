#pragma once

#include "graph/ir.h"

namespace winnow {

// Gives a node of ONNX's random ops one more input, a constant that holds its generator's state for
// the GPU. It is uploaded once, as any weight is, and from then on the node's kernels advance it.
void add_generator_state(Model& model, Node& node);

}  // namespace winnow
