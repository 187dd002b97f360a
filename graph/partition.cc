#include "graph/partition.h"

#include <algorithm>

#include "core/errors.h"
#include "graph/detours.h"
#include "graph/disjoint_sets.h"

namespace winnow {
namespace {

// An input this small may be a shape, a bound or a threshold.
constexpr int64_t kMaxParameterElements = 16;

// What a value can be computed from, in rising order of cost.
enum class Origin : uint8_t { kShapes, kParameters, kData };

bool is_parameter(const ValueType& type) {
  if (type.kind != ValueKind::kTensor || !type.shape) return false;
  int64_t elements = 1;
  for (const DeclaredDim& dim : *type.shape) {
    if (dim.length < 0 || dim.length > kMaxParameterElements) return false;
    elements *= dim.length;
    if (elements > kMaxParameterElements) return false;
  }
  return true;
}

// A larger constant is a weight, and what is computed from it belongs on the GPU.
bool is_small_constant(const ValueInfo& value) {
  constexpr int64_t kMaxBytes = 16 << 10;
  return value.constant && value.constant->kind() == ValueKind::kTensor &&
         value.constant->tensor().bytes() <= kMaxBytes;
}

class Partitioner {
 public:
  Partitioner(const Model& model, const std::function<Capability(const Node&)>& query)
      : model_(model),
        query_(query),
        origins_(model.values.size(), Origin::kData),
        wanted_on_host_(model.values.size(), true),
        needed_on_host_(model.values.size()) {}

  Partition run() {
    for (std::size_t id = 0; id < model_.values.size(); ++id)
      if (is_small_constant(model_.values[id])) origins_[id] = Origin::kShapes;
    for (std::size_t i = 0; i < model_.inputs.size(); ++i)
      if (is_parameter(model_.inputs[i].type))
        origins_[model_.main.inputs[i]] = Origin::kParameters;

    list_nodes(model_.main);
    trace_origins();
    find_wanted_on_host();
    trace_origins();
    // Backwards, so that each node knows whether the host needs its outputs.
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) place(*entry);
    avoid_detours();
    form_regions();
    assign_phases();

    for (const ValueId input : model_.main.inputs)
      result_.host_inputs.push_back(needed_on_host_[input]);
    return std::move(result_);
  }

 private:
  struct Entry {
    const Node* node;
    Capability capability;
    Origin origin;
    bool has_subgraph;
  };

  static bool has_any(const std::vector<bool>& marked, const std::vector<ValueId>& ids) {
    return std::ranges::any_of(ids, [&](ValueId id) { return id != kNoValue && marked[id]; });
  }

  void list_nodes(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      Entry entry{&node, query_(node), Origin::kShapes, false};
      for (const Attribute& attribute : node.attributes) {
        const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute.value);
        if (body == nullptr) continue;
        entry.has_subgraph = true;
        if (node.op == "Loop" && !(*body)->inputs.empty())
          origins_[(*body)->inputs.front()] = Origin::kShapes;  // The iteration number.
        if (node.op == "Loop" && !(*body)->outputs.empty())
          conditions_.push_back((*body)->outputs.front());
        list_nodes(**body);
      }
      entries_.push_back(std::move(entry));
    }
  }

  void trace_origins() {
    for (Entry& entry : entries_) {
      const Node& node = *entry.node;
      const Capability& capability = entry.capability;
      for (std::size_t i = 0; i < node.inputs.size(); ++i)
        if (node.inputs[i] != kNoValue && capability.uses[i] != InputUse::kShape)
          entry.origin = std::max(entry.origin, origins_[node.inputs[i]]);
      // The host would take an inexact node only while it is small, and so change its bits.
      const bool stays_on_gpu = !capability.is_exact && capability.gpu_refusal.empty() &&
                                !has_any(wanted_on_host_, node.outputs);
      if (entry.has_subgraph || capability.random || stays_on_gpu) entry.origin = Origin::kData;
      for (const ValueId output : node.outputs)
        if (output != kNoValue) origins_[output] = entry.origin;
    }
  }

  // Marks what a shape rule or a branch reads, and what that is computed from without any data.
  void find_wanted_on_host() {
    wanted_on_host_.assign(wanted_on_host_.size(), false);
    for (const ValueId condition : conditions_) wanted_on_host_[condition] = true;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      const Node& node = *entry->node;
      const bool passes_on =
          entry->origin != Origin::kData && has_any(wanted_on_host_, node.outputs);
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const InputUse use = entry->capability.uses[i];
        if (node.inputs[i] != kNoValue &&
            (use == InputUse::kHost || (passes_on && use == InputUse::kData)))
          wanted_on_host_[node.inputs[i]] = true;
      }
    }
  }

  Placement choose(const Entry& entry) const {
    if (entry.has_subgraph) return {Place::kHost, "control flow; its body is placed node by node"};
    if (entry.origin == Origin::kShapes)
      return {Place::kHost, "depends only on shapes and constants"};
    if (entry.origin == Origin::kParameters && has_any(needed_on_host_, entry.node->outputs))
      return {Place::kHost, "computes a parameter that the host needs"};
    if (!entry.capability.gpu_refusal.empty()) return {Place::kCpu, entry.capability.gpu_refusal};
    return {Place::kCuda, "has a CUDA kernel"};
  }

  void place(const Entry& entry) {
    const Node& node = *entry.node;
    Placement& placement = result_.nodes[&node] = choose(entry);
    placement.is_exact = entry.capability.is_exact;
    const bool computed_on_host = placement.place == Place::kHost && !entry.has_subgraph;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const InputUse use = entry.capability.uses[i];
      if (node.inputs[i] == kNoValue || use == InputUse::kShape) continue;
      if (use == InputUse::kHost || computed_on_host) needed_on_host_[node.inputs[i]] = true;
    }
  }

  void avoid_detours() {
    std::vector<PlacedNode> nodes;
    for (const Entry& entry : entries_) {
      const Capability& capability = entry.capability;
      // Picking by fixed indices only moves elements.
      const bool only_moves =
          capability.index_input >= 0 && capability.index_input < std::ssize(entry.node->inputs) &&
          entry.node->inputs[capability.index_input] != kNoValue &&
          (origins_[entry.node->inputs[capability.index_input]] == Origin::kShapes ||
           model_.values[entry.node->inputs[capability.index_input]].constant);
      nodes.push_back({entry.node, capability.uses, only_moves ? Cost::kLight : capability.cost,
                       capability.slides_weights, &result_.nodes[entry.node]});
    }
    keep_detours_on_cpu(model_, nodes);
  }

  template <typename Visit>
  void for_each_gpu_input(const Visit& visit) {
    for (std::size_t at = 0; at < entries_.size(); ++at) {
      const Entry& entry = entries_[at];
      if (result_.nodes[entry.node].place != Place::kCuda) continue;
      for (std::size_t i = 0; i < entry.node->inputs.size(); ++i)
        if (entry.node->inputs[i] != kNoValue && entry.capability.uses[i] == InputUse::kData)
          visit(static_cast<int>(at), entry.node->inputs[i]);
    }
  }

  // A region is a connected component of the GPU's nodes.
  void form_regions() {
    std::vector<int> producers(model_.values.size(), -1);
    for (std::size_t at = 0; at < entries_.size(); ++at)
      if (result_.nodes[entries_[at].node].place == Place::kCuda)
        for (const ValueId output : entries_[at].node->outputs)
          if (output != kNoValue) producers[output] = static_cast<int>(at);

    DisjointSets connected(entries_.size());
    for_each_gpu_input([&](int at, ValueId input) {
      if (producers[input] >= 0) connected.join(at, producers[input]);
    });

    std::vector<int> regions(entries_.size(), -1);
    for (std::size_t at = 0; at < entries_.size(); ++at) {
      Placement& placement = result_.nodes[entries_[at].node];
      if (placement.place != Place::kCuda) continue;
      int& region = regions[connected.root(static_cast<int>(at))];
      if (region < 0) {
        region = static_cast<int>(result_.regions.size());
        result_.regions.emplace_back();
      }
      placement.region = region;
      result_.regions[region].is_exact &= placement.is_exact;
    }
    for_each_gpu_input([&](int at, ValueId input) {
      if (producers[input] < 0)
        result_.regions[regions[connected.root(at)]].inputs.push_back(input);
    });
  }

  void assign_phases() {
    struct Source {
      int phase = 0;
      bool on_gpu = false;
    };
    std::vector<Source> sources(model_.values.size());
    for (const Entry& entry : entries_) {
      const Node& node = *entry.node;
      Placement& placement = result_.nodes[&node];
      const auto follow = [&](ValueId id, bool read_on_host) {
        if (id == kNoValue) return;
        const int waits = sources[id].on_gpu && read_on_host ? 1 : 0;
        placement.phase = std::max(placement.phase, sources[id].phase + waits);
      };
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        const InputUse use = entry.capability.uses[i];
        follow(node.inputs[i], use == InputUse::kHost ||
                                   (use == InputUse::kData && placement.place == Place::kCpu));
      }
      for (const ValueId capture : node.captures) follow(capture, false);
      for (const ValueId output : node.outputs)
        if (output != kNoValue)
          sources[output] = {placement.phase,
                             placement.place == Place::kCuda || entry.has_subgraph};
    }
  }

  const Model& model_;
  const std::function<Capability(const Node&)>& query_;
  std::vector<Origin> origins_;
  std::vector<ValueId> conditions_;  // Of loops.
  std::vector<bool> wanted_on_host_;
  std::vector<bool> needed_on_host_;  // Those, and the inputs of all that the host computes.
  std::vector<Entry> entries_;        // A subgraph's nodes come before the node that holds it.
  Partition result_;
};

}  // namespace

Partition partition(const Model& model, const std::function<Capability(const Node&)>& query) {
  return Partitioner(model, query).run();
}

}  // namespace winnow
