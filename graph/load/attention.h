#pragma once

#include "graph/edit.h"

namespace winnow {

// Adds the nodes that stand for an Attention node, for inputs of rank 3 or 4.
void expand_attention(const Node& node, Builder& add);

}  // namespace winnow
