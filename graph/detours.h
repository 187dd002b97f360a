// A detour is connected GPU work whose results a CPU node needs, so it costs a wait and a trip over
// the bus each way. Whether it is worth that follows from the graph alone, never from a run's
// sizes.
#pragma once

#include <span>

#include "graph/partition.h"

namespace winnow {

struct PlacedNode {
  const Node* node;
  std::span<const InputUse> uses;
  Cost cost;
  bool slides_weights;
  Placement* placement;
};

// Moves a detour to the CPU, unless it selects, convolves or multiplies by large weights. One that
// no CPU node comes before stays too, unless it is the preparation for heavy work on the CPU.
void keep_detours_on_cpu(const Model& model, std::span<const PlacedNode> nodes);

}  // namespace winnow
