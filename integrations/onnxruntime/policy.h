// What the provider takes on, and what it leaves to the others.
#pragma once

#include <string>
#include <vector>

namespace winnow::ort {

const char* provider_name();

struct NodeFacts {
  std::string op;

  // Of the default domain, with no provider yet, and with plain numeric tensors at every port.
  bool available = false;

  // For each input, and each outer value that its bodies read: an earlier node, or one of these.
  static constexpr int kConstant = -1;
  static constexpr int kFed = -2;
  std::vector<int> sources;

  bool gives_graph_output = false;
};

using Region = std::vector<int>;

// Groups of positions in `nodes`. No path leaves a group and comes back to it.
std::vector<Region> find_regions(const std::vector<NodeFacts>& nodes, bool in_body);

// Whether to supply a session's GPU streams, rather than to run on another provider's.
bool supplies_streams();

}  // namespace winnow::ort
