// Decides where each node runs, from types and structure alone. A run may still move an exact
// node: to the host if its inputs turn out to be known, or to the CPU if its region is small.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/cost.h"
#include "graph/ir.h"
#include "winnow/plan.h"

namespace winnow {

enum class InputUse : std::uint8_t {
  kData,   // Read where the node runs.
  kHost,   // Read by the shape rule.
  kShape,  // Only its type and shape matter.
};

// What the backend can do with a node.
struct Capability {
  std::string gpu_refusal;  // Empty where a CUDA kernel takes it.
  std::vector<InputUse> uses;
  Cost cost = Cost::kLight;
  bool slides_weights = false;
  int index_input = -1;
  bool is_exact = true;  // Whether every device gives the same bits.
  bool random = false;
};

struct Placement {
  Place place = Place::kCpu;
  std::string reason;
  int region = -1;

  // How many waits for the GPU must come before it. Running a graph's nodes in this order lets
  // one wait serve all that can share it.
  int phase = 0;

  bool is_exact = true;  // Otherwise no run may move it for its size.
};

// Connected GPU nodes.
struct GpuRegion {
  std::vector<ValueId> inputs;  // What it reads and does not compute: its uploads and weights.
  bool is_exact = true;
};

struct Partition {
  std::unordered_map<const Node*, Placement> nodes;  // Subgraphs included.
  std::vector<GpuRegion> regions;

  // For each of the model's inputs, whether the host needs its elements to plan a run.
  std::vector<bool> host_inputs;
};

Partition partition(const Model& model, const std::function<Capability(const Node&)>& query);

}  // namespace winnow
