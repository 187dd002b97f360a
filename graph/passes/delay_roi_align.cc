// A detector crops its proposals from every level of a feature pyramid, and only then merges them.
// On the GPU each level's crops have room for all proposals, so they should not be alive at once.
#include <map>

#include "graph/edit.h"
#include "graph/passes/images.h"

namespace winnow {

void delay_roi_align(Graph& graph) {
  std::vector<Node> ordered;
  std::map<ValueId, Node> delayed;  // By result.
  const auto place_all = [&] {
    for (auto& [result, node] : delayed) ordered.push_back(std::move(node));
    delayed.clear();
  };
  for (Node& node : graph.nodes) {
    for (Graph* body : subgraphs(node)) {
      delay_roi_align(*body);
      place_all();  // The body may read any of them.
    }
    for (const ValueId input : node.inputs)
      if (auto needed = delayed.extract(input)) ordered.push_back(std::move(needed.mapped()));
    if (is_op(node, "RoiAlign")) {
      const ValueId result = node.outputs[0];
      delayed.emplace(result, std::move(node));
    } else {
      ordered.push_back(std::move(node));
    }
  }
  place_all();
  graph.nodes = std::move(ordered);
}

}  // namespace winnow
