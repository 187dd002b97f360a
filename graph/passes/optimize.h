#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/ir.h"
#include "graph/passes/layouts.h"

namespace winnow {

struct OptimizeOptions {
  // Runs a node that has no subgraph on constants, one for each of its inputs (kNone where one
  // is left out). Gives nothing if the node must wait for a run: it draws random numbers, fails,
  // or would allocate more than `max_bytes`.
  std::function<std::optional<std::vector<Value>>(const Node&, std::span<const Value> inputs,
                                                  std::int64_t max_bytes)>
      evaluate;

  // Whether a node may give other results for the same inputs.
  std::function<bool(const Node&)> is_random;

  std::function<ChannelsLast(const Node&)> channels_last;

  // Whether the library that the node needs on the GPU is there. Asking loads it.
  std::function<bool(const Node&)> has_gpu_library;

  // Off: only fold constants and drop dead nodes, so that the graph is as the model wrote it.
  bool rewrite = true;
};

// Runs the passes on the main graph and every subgraph, and leaves Node::captures up to date.
void optimize(Model& model, const OptimizeOptions& options);

// Runs the passes that only suit the GPU, on an optimised model. Its copies stay as they are.
void adapt_to_gpu(Model& model, const OptimizeOptions& options);

}  // namespace winnow
