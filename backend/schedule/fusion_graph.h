// Which of a segment's tasks can be fused, what each depends on, and which results must reach
// memory. The tasks that cannot be fused keep their order, and are called fixed.
#pragma once

#include <vector>

#include "backend/schedule/segment.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {

struct FusionGraph {
  struct Node {
    const Task* task;
    FusableFacts facts;
    std::vector<int> producers;  // For each input, the node that writes it, or -1.
    std::vector<int> readers;    // Once for each of their inputs that it writes.
    int after = 0;               // How many fixed tasks must have run.
    bool stored = false;
    bool cut = false;  // Stored, and never computed again by a reader.
  };

  // A selection is both: a node, which may compute its inputs, and a fixed place with no task that
  // needs that node. Its readers see it as any fixed task.
  struct Fixed {
    const Task* task;
    std::vector<int> needs;  // Nodes that must be stored and checked first.
  };

  std::vector<Node> nodes;  // Producers come first.
  std::vector<Fixed> fixed;
};

FusionGraph analyze_for_fusion(const Segment& segment, const Recorder& recorder);

}  // namespace winnow
