#pragma once

#include "graph/edit.h"

namespace winnow {

// Softmax along the last axis, but zeros for a query whose scores are all -infinity.
ValueId softmax_or_zeros(Builder& add, ValueId scores);

// Adds the nodes that stand for an Attention node, for inputs of rank 3 or 4.
void expand_attention(const Node& node, Builder& add);

}  // namespace winnow
