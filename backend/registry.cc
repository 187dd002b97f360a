#include "backend/registry.h"

namespace winnow {

#define WINNOW_OP_FAMILY(name) void register_##name(OpTable& table);
#include "op_families.inc"
#undef WINNOW_OP_FAMILY

const Registry& Registry::builtin() {
  static const Registry kRegistry = [] {
    Registry registry;
#define WINNOW_OP_FAMILY(name) register_##name(registry);
#include "op_families.inc"  // NOLINT(readability-duplicate-include)
#undef WINNOW_OP_FAMILY
    return registry;
  }();
  return kRegistry;
}

void Registry::add(const OpDef& definition) {
  definitions_[{definition.domain, definition.op}].push_back(definition);
}

std::span<const OpDef> Registry::definitions(std::string_view domain, std::string_view op) const {
  const auto found = definitions_.find({domain, op});
  return found == definitions_.end() ? std::span<const OpDef>() : found->second;
}

std::vector<OpDef> Registry::all() const {
  std::vector<OpDef> result;
  for (const auto& [name, versions] : definitions_)
    result.insert(result.end(), versions.begin(), versions.end());
  return result;
}

const OpDef& Registry::resolve(const Node& node) const {
  const std::span<const OpDef> versions = definitions(node.domain, node.op);
  for (const OpDef& definition : versions)
    if (definition.first_opset <= node.opset && node.opset <= definition.last_opset)
      return definition;
  // The loader has checked the model's own nodes, so this one comes from a rewrite, which may use
  // an op that is younger than the model's opset.
  if (!versions.empty() && node.opset < versions.front().first_opset) return versions.front();
  throw error<InvalidModel>("node '{}': op {} of domain '{}' is not defined at opset {}", node.name,
                            node.op, node.domain, node.opset);
}

}  // namespace winnow
