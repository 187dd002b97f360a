// Makes the plugin a stand-in for ONNX Runtime's CUDA provider: another provider on the same GPU,
// which takes the matrix products and supplies the streams.
#include "integrations/onnxruntime/policy.h"

namespace winnow::ort {

const char* provider_name() { return "StandInExecutionProvider"; }

std::vector<Region> find_regions(const std::vector<NodeFacts>& nodes, bool /*in_body*/) {
  std::vector<Region> regions;
  for (int at = 0; at < std::ssize(nodes); ++at)
    if (nodes[at].available && nodes[at].op == "MatMul") regions.push_back({at});
  return regions;
}

bool supplies_streams() { return true; }

}  // namespace winnow::ort
