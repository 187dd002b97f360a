#include "graph/detours.h"

#include "core/errors.h"
#include "graph/disjoint_sets.h"

namespace winnow {
namespace {

// The CPU takes about as long to read this much as a wait and two small transfers do.
constexpr int64_t kMinDetourWeightBytes = 256 << 10;

// Which values' elements are computed from which. Control flow may pass any of its values to any.
class DataFlow {
 public:
  enum Direction : uint8_t { kUpstream, kDownstream };

  DataFlow(const Model& model, std::span<const PlacedNode> nodes)
      : first_node_(static_cast<int>(model.values.size())) {
    for (auto& edges : edges_) edges.resize(first_node_ + nodes.size());
    for (int at = 0; at < std::ssize(nodes); ++at) {
      const Node& node = *nodes[at].node;
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        if (nodes[at].uses[i] != InputUse::kShape) connect(node.inputs[i], first_node_ + at);
      for (const ValueId output : node.outputs) connect(first_node_ + at, output);
      for (const Attribute& attribute : node.attributes) {
        const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute.value);
        if (body == nullptr) continue;
        for (const ValueId input : (*body)->inputs) connect(first_node_ + at, input);
        for (const ValueId output : (*body)->outputs) connect(output, first_node_ + at);
      }
    }
  }

  // For each node, the nearest of `starts` from which it lies in that direction, or -1.
  std::vector<int> reach(const std::vector<int>& starts, Direction direction) const {
    std::vector<int> nearest(edges_[direction].size(), -1), queue;
    for (const int start : starts) nearest[queue.emplace_back(first_node_ + start)] = start;
    for (std::size_t next = 0; next < queue.size(); ++next) {
      for (const int neighbour : edges_[direction][queue[next]]) {
        if (nearest[neighbour] >= 0) continue;
        nearest[neighbour] = nearest[queue[next]];
        queue.push_back(neighbour);
      }
    }
    return {nearest.begin() + first_node_, nearest.end()};
  }

 private:
  void connect(int from, int to) {
    if (from == kNoValue || to == kNoValue) return;
    edges_[kDownstream][from].push_back(to);
    edges_[kUpstream][to].push_back(from);
  }

  int first_node_;  // Values come first.
  std::vector<std::vector<int>> edges_[2];
};

struct Detour {
  bool selects_or_convolves = false;
  int64_t weight_bytes = 0;
  bool interrupts_cpu_work = false;
};

int64_t constant_bytes(const Model& model, const Node& node) {
  int64_t bytes = 0;
  for (const ValueId id : node.inputs)
    if (id != kNoValue && model.values[id].constant &&
        model.values[id].constant->kind() == ValueKind::kTensor)
      bytes += model.values[id].constant->tensor().bytes();
  return bytes;
}

}  // namespace

void keep_detours_on_cpu(const Model& model, std::span<const PlacedNode> nodes) {
  const int count = static_cast<int>(nodes.size());
  std::vector<int> on_cpu, heavy_on_cpu;
  for (int at = 0; at < count; ++at) {
    if (nodes[at].placement->place != Place::kCpu) continue;
    on_cpu.push_back(at);
    if (nodes[at].cost == Cost::kHeavy) heavy_on_cpu.push_back(at);
  }
  if (on_cpu.empty()) return;
  const DataFlow flow(model, nodes);
  const std::vector<int> feeds = flow.reach(on_cpu, DataFlow::kUpstream);
  const std::vector<int> feeds_heavy = flow.reach(heavy_on_cpu, DataFlow::kUpstream);
  const std::vector<int> follows = flow.reach(on_cpu, DataFlow::kDownstream);

  std::vector<int> members, producers(model.values.size(), -1);
  DisjointSets connected(count);
  for (int at = 0; at < count; ++at) {
    if (nodes[at].placement->place != Place::kCuda || feeds[at] < 0) continue;
    members.push_back(at);
    const Node& node = *nodes[at].node;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      if (node.inputs[i] != kNoValue && nodes[at].uses[i] != InputUse::kShape &&
          producers[node.inputs[i]] >= 0)
        connected.join(at, producers[node.inputs[i]]);
    for (const ValueId output : node.outputs)
      if (output != kNoValue) producers[output] = at;
  }

  std::vector<Detour> detours(count);
  for (const int at : members) {
    Detour& detour = detours[connected.root(at)];
    detour.selects_or_convolves |= nodes[at].cost == Cost::kSelects || nodes[at].slides_weights;
    if (nodes[at].cost == Cost::kHeavy)
      detour.weight_bytes += constant_bytes(model, *nodes[at].node);
    detour.interrupts_cpu_work |= follows[at] >= 0 || feeds_heavy[at] >= 0;
  }
  for (const int at : members) {
    const Detour& detour = detours[connected.root(at)];
    if (detour.selects_or_convolves || detour.weight_bytes >= kMinDetourWeightBytes ||
        !detour.interrupts_cpu_work)
      continue;
    nodes[at].placement->place = Place::kCpu;
    nodes[at].placement->reason = fmt::format(
        "it costs less than a trip to the GPU and back, and CPU node '{}' needs its result",
        nodes[feeds[at]].node->name);
  }
}

}  // namespace winnow
