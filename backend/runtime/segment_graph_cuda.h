#pragma once

#include "backend/runtime/launcher_cuda.h"

namespace winnow {

// A schedule's launches as a CUDA graph, for one queue's regions.
//
// Kernels are added as nodes, and patched when a bound buffer moves. A library call has to be
// captured, into a child graph. A capture and another thread's device-wide wait break each other,
// so each call is captured once: if that fails, or if its buffers move later, it is made directly
// from then on, between the graphs of what comes before and after it.
class SegmentGraph {
 public:
  explicit SegmentGraph(const Schedule& schedule);

  // Counts the launches that are on the stream in `enqueued`, even if it throws. Says whether any
  // went in a graph.
  bool launch(Launcher& launcher, const Addresses& addresses, cudaStream_t stream,
              int64_t& enqueued);

 private:
  struct Item {
    const Launch* launch;
    std::vector<void*> bound;  // The addresses that its node has for bound buffers.
    OwnedGraph child;
    bool is_direct = false;
    cudaGraphNode_t node = nullptr;
  };

  // A run of items that is one graph, or else one direct call.
  struct Piece {
    std::span<Item> items;
    OwnedGraph graph;  // Kept, because its nodes name those of `executable`.
    OwnedGraphExec executable;
  };

  void build(Launcher& launcher, const Addresses& addresses);
  void add_node(Item& item, Piece& piece, Launcher& launcher, const Addresses& addresses);
  bool patch(Launcher& launcher, const Addresses& addresses);

  std::vector<Item> items_;
  std::vector<Piece> pieces_;    // Empty until they are whole.
  std::vector<void*> bindings_;  // Those that the nodes have.
};

}  // namespace winnow
