#pragma once

#include "backend/runtime/enqueuer_cuda.h"

namespace winnow {

// A schedule as a CUDA graph, for one arena and one staging block.
class CapturedGraph {
 public:
  // Only kernel nodes are patched, so nothing else may touch a caller's buffer.
  static bool can_capture(const Schedule& schedule);

  // Captures on the enqueuer's stream, and runs nothing.
  explicit CapturedGraph(const Enqueuer& enqueuer);

  // Patches the kernels whose caller's buffers have moved, and launches.
  void launch(const Addresses& addresses, cudaStream_t stream);

 private:
  struct BoundKernel {
    const Launch* launch;
    cudaGraphNode_t node;
  };

  OwnedGraph graph_;  // Kept, because its nodes name those of `executable_`.
  OwnedGraphExec executable_;
  std::vector<BoundKernel> bound_kernels_;
  std::vector<void*> bindings_;
};

}  // namespace winnow
