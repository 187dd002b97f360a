#pragma once

#include "graph/edit.h"

namespace winnow {

// Some of ONNX's function bodies cannot serve. Those of RotaryEmbedding and CausalConvWithState are
// built from shapes, which only a run knows; those of AffineGrid, Attention and
// MeanVarianceNormalization are wrong for some inputs. For such an op, this adds nodes that suit
// any input and returns true.
bool expand_without_body(const Node& node, Builder& add);

}  // namespace winnow
