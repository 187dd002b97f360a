// Decides which kernel computes each node of a FusionGraph.
#pragma once

#include <vector>

#include "backend/schedule/fusion_graph.h"
#include "cuda_kernels/fusion/fused_kernel.h"

namespace winnow {

// What one task of the fused segment does.
struct Wave {
  const Task* unfused = nullptr;  // If set, its own launches do all of it.

  // Otherwise a kernel is generated from these, which point into the graph.
  std::vector<FusedNode> nodes;
  std::vector<FusedJob> jobs;
  std::vector<const Task*> tasks;  // For each node.
};

// In the order that they run, with a wave for each fixed task too. It takes near-linear time.
std::vector<Wave> order_waves(const FusionGraph& graph, const Recorder& recorder);

}  // namespace winnow
