#include "backend/runtime/segment_graph_cuda.h"

#include <algorithm>

namespace winnow {
namespace {

// Brings `bound` up to date, and says whether it was not.
bool track_bound(const Launch& launch, const Addresses& addresses, std::vector<void*>& bound) {
  bool moved = false;
  std::size_t at = 0;
  for (const Launch::Use& use : launch.uses) {
    if (!use.ref ||
        addresses.schedule.segment.buffers[use.ref.buffer].home != BufferSpec::Home::kBound)
      continue;
    void* const address = addresses.of(use.ref);
    if (at == bound.size()) bound.push_back(address);
    moved |= std::exchange(bound[at++], address) != address;
  }
  return moved;
}

// Null if the capture breaks. Whatever was wrong with the call itself shows when it is made again.
OwnedGraph capture(const Launch& launch, Launcher& launcher, const Addresses& addresses,
                   cudaStream_t stream) {
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capturing a call");
  bool whole = true;
  try {
    launcher.launch(launch, addresses, stream);
  } catch (...) {
    whole = false;
  }
  cudaGraph_t captured = nullptr;
  whole &= cudaStreamEndCapture(stream, &captured) == cudaSuccess;
  OwnedGraph graph(captured);
  if (whole) return graph;
  cudaGetLastError();
  return nullptr;
}

}  // namespace

SegmentGraph::SegmentGraph(const Schedule& schedule) {
  for (const Task& task : schedule.segment.tasks)
    for (const Launch& launch : task.launches) items_.push_back({&launch});
}

void SegmentGraph::build(Launcher& launcher, const Addresses& addresses) {
  OwnedStream capturing;
  std::vector<Piece> pieces;
  for (Item& item : items_) {
    const bool moved = track_bound(*item.launch, addresses, item.bound);
    if (item.launch->foreign && !item.is_direct && !item.child) {
      if (!capturing) capturing = make_stream();
      item.child = capture(*item.launch, launcher, addresses, capturing.get());
      item.is_direct = !item.child;
    } else if (item.child && moved) {
      item.is_direct = true;
    }
    if (item.is_direct || pieces.empty() || !pieces.back().graph) pieces.push_back({{&item, 0}});
    Piece& piece = pieces.back();
    if (!item.is_direct) add_node(item, piece, launcher, addresses);
    piece.items = {piece.items.data(), piece.items.size() + 1};
  }
  for (Piece& piece : pieces) {
    if (!piece.graph) continue;
    cudaGraphExec_t executable = nullptr;
    check_cuda(cudaGraphInstantiate(&executable, piece.graph.get()), "instantiating a graph");
    piece.executable = OwnedGraphExec(executable);
  }
  pieces_ = std::move(pieces);
}

void SegmentGraph::add_node(Item& item, Piece& piece, Launcher& launcher,
                            const Addresses& addresses) {
  if (!piece.graph) {
    cudaGraph_t created = nullptr;
    check_cuda(cudaGraphCreate(&created, 0), "building a graph");
    piece.graph = OwnedGraph(created);
  }
  const std::size_t follows = piece.items.empty() ? 0 : 1;
  const cudaGraphNode_t* previous = follows > 0 ? &piece.items.back().node : nullptr;
  check_cuda(item.child ? cudaGraphAddChildGraphNode(&item.node, piece.graph.get(), previous,
                                                     follows, item.child.get())
                        : cudaGraphAddKernelNode(&item.node, piece.graph.get(), previous, follows,
                                                 &launcher.prepare(*item.launch, addresses)),
             "building a graph");
}

// Says whether that was enough.
bool SegmentGraph::patch(Launcher& launcher, const Addresses& addresses) {
  for (const Piece& piece : pieces_) {
    for (Item& item : piece.items) {
      if (item.is_direct || !track_bound(*item.launch, addresses, item.bound)) continue;
      if (item.child) {
        item.is_direct = true;
        return false;
      }
      check_cuda(cudaGraphExecKernelNodeSetParams(piece.executable.get(), item.node,
                                                  &launcher.prepare(*item.launch, addresses)),
                 "updating a graph");
    }
  }
  return true;
}

bool SegmentGraph::launch(Launcher& launcher, const Addresses& addresses, cudaStream_t stream,
                          int64_t& enqueued) {
  if (pieces_.empty() || !std::ranges::equal(addresses.bindings, bindings_)) {
    try {
      if (pieces_.empty() || !patch(launcher, addresses)) build(launcher, addresses);
      bindings_.assign(addresses.bindings.begin(), addresses.bindings.end());
    } catch (...) {
      pieces_.clear();  // Some of its nodes may be out of date.
      throw;
    }
  }
  bool used_graph = false;
  for (const Piece& piece : pieces_) {
    if (piece.executable) {
      check_cuda(cudaGraphLaunch(piece.executable.get(), stream), "launching a graph");
      used_graph = true;
    } else {
      launcher.launch(*piece.items.front().launch, addresses, stream);
    }
    enqueued += std::ssize(piece.items);
  }
  return used_graph;
}

}  // namespace winnow
