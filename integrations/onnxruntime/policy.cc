#include "integrations/onnxruntime/policy.h"

#include <link.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "winnow/operators.h"

namespace winnow::ort {
namespace {

enum class Role : std::uint8_t {
  kForeign,
  kGlue,      // Joins a region that it touches.
  kMinor,     // Likewise, and makes one in a model's tail. Backbones are full of these.
  kSelection  // Makes a region anywhere.
};

// Null for an op that is not ONNX's own.
const OperatorInfo* info_of(const std::string& op) {
  static const std::vector<OperatorInfo> kOperators = operators();
  const auto found = std::ranges::find_if(kOperators, [&](const OperatorInfo& info) {
    return info.name == op && info.domain == "ai.onnx";
  });
  return found == kOperators.end() ? nullptr : &*found;
}

Role role_of(const OperatorInfo& info, bool second_input_varies) {
  switch (info.role) {
    case OperatorRole::kSelection:
      return Role::kSelection;
    case OperatorRole::kLookup:
      return second_input_varies ? Role::kSelection : Role::kMinor;
    case OperatorRole::kFilter:
      return Role::kMinor;
    case OperatorRole::kShape:
      return Role::kGlue;
    case OperatorRole::kLight: {
      // Glue is what costs a region no trip to the CPU.
      const bool stays = std::ranges::any_of(info.types, &OperatorType::has_cuda_kernel);
      return stays && !info.random ? Role::kGlue : Role::kForeign;
    }
    default:
      return Role::kForeign;
  }
}

struct Vertex {
  Role role = Role::kForeign;
  bool varies = false;  // With the elements of what is fed, not just with shapes.
  bool live = false;    // A graph output needs it.

  // The most times that a path from here steps from winnow's ops to a foreign one. So the tail is
  // stage 0, and no foreign node lies between two of winnow's in one stage.
  int stage = 0;

  int group = 0;  // Of a disjoint-set forest.
};

class RegionFinder {
 public:
  explicit RegionFinder(const std::vector<NodeFacts>& nodes) : nodes_(nodes) {
    for (const NodeFacts& node : nodes) add(node);
    for (int at = static_cast<int>(nodes.size()) - 1; at >= 0; --at) inform_sources(at);
    for (int at = 0; at < std::ssize(nodes); ++at) join_sources(at);
  }

  std::vector<Region> regions(bool in_body) {
    std::vector<bool> wanted(nodes_.size());
    for (int at = 0; at < std::ssize(nodes_); ++at) {
      const Vertex& vertex = vertices_[at];
      const bool in_tail = vertex.stage == 0 && !in_body;
      if (vertex.live && vertex.varies &&
          (vertex.role == Role::kSelection || (vertex.role == Role::kMinor && in_tail)))
        wanted[group_of(at)] = true;
    }
    // A region costs a wait, so those of one stage become one.
    std::map<int, Region, std::greater<>> by_stage;
    for (int at = 0; at < std::ssize(nodes_); ++at)
      if (wanted[group_of(at)]) by_stage[vertices_[at].stage].push_back(at);
    std::vector<Region> found;
    for (auto& [stage, region] : by_stage) found.push_back(std::move(region));
    return found;
  }

 private:
  void add(const NodeFacts& node) {
    const auto varies = [&](int source) {
      return source == NodeFacts::kFed || (source >= 0 && vertices_[source].varies);
    };
    const OperatorInfo* info = info_of(node.op);
    const bool reads_elements = info == nullptr || info->role != OperatorRole::kShape;
    const bool second_varies = node.sources.size() > 1 && varies(node.sources[1]);
    vertices_.push_back(
        {.role = node.available && info != nullptr ? role_of(*info, second_varies) : Role::kForeign,
         .varies =
             reads_elements && (node.sources.empty() || std::ranges::any_of(node.sources, varies)),
         .live = node.gives_graph_output,
         .group = static_cast<int>(vertices_.size())});
  }

  void inform_sources(int at) {
    const Vertex& reader = vertices_[at];
    for (const int source : nodes_[at].sources) {
      if (source < 0) continue;
      Vertex& writer = vertices_[source];
      const bool leaves = writer.role != Role::kForeign && reader.role == Role::kForeign;
      writer.stage = std::max(writer.stage, reader.stage + (leaves ? 1 : 0));
      writer.live |= reader.live;
    }
  }

  void join_sources(int at) {
    if (vertices_[at].role == Role::kForeign) return;
    for (const int source : nodes_[at].sources)
      if (source >= 0 && vertices_[source].role != Role::kForeign &&
          vertices_[source].stage == vertices_[at].stage)
        vertices_[group_of(source)].group = group_of(at);
  }

  int group_of(int at) {
    while (vertices_[at].group != at)
      at = vertices_[at].group = vertices_[vertices_[at].group].group;
    return at;
  }

  const std::vector<NodeFacts>& nodes_;
  std::vector<Vertex> vertices_;
};

}  // namespace

const char* provider_name() { return "WinnowExecutionProvider"; }

std::vector<Region> find_regions(const std::vector<NodeFacts>& nodes, bool in_body) {
  return RegionFinder(nodes).regions(in_body);
}

// A session gets all its GPU streams from the first provider that offers any, and the CUDA
// provider's kernels cast theirs to a class of their own. A plugin cannot see a session's other
// providers, so winnow offers none once that one's library is loaded.
bool supplies_streams() {
  const auto is_cuda_provider = [](dl_phdr_info* library, std::size_t, void*) -> int {
    return std::string_view(library->dlpi_name).find("onnxruntime_providers_cuda") !=
           std::string_view::npos;
  };
  return dl_iterate_phdr(is_cuda_provider, nullptr) == 0;
}

}  // namespace winnow::ort
