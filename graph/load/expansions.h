#pragma once

#include "graph/edit.h"

namespace winnow {

// ONNX builds the function bodies of RotaryEmbedding and CausalConvWithState from their inputs'
// shapes, which only a run knows, and its body of AffineGrid fails on a batch of one. For those
// three, this adds nodes that suit any shape and returns true.
bool expand_without_shapes(const Node& node, Builder& add);

}  // namespace winnow
