#pragma once

#include "graph/edit.h"

namespace winnow {

// Whether it is a ScatterND or a ScatterElements with the reduction "mean", which no kernel has.
bool is_scatter_mean(const Node& node);

// Spells the mean as scatters that add, so that it runs, and repeats its bits, on every device.
void expand_scatter_mean(const Node& node, Builder& add);

}  // namespace winnow
