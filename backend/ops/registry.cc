#include "backend/ops/registry.h"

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

void Registry::add(const CustomOp& op) {
  if (op.name.empty() || !op.shape_rule || !op.cpu)
    throw invalid("custom op '{}' needs a name, a shape rule and a CPU kernel", op.name);
  if (op.domain.empty() || op.domain.starts_with("ai.onnx") || op.domain == kInternalDomain)
    throw invalid("custom op '{}' needs a domain of its own, not '{}'", op.name, op.domain);
  for (const OpDef& other : definitions(op.domain, op.name))
    if (other.first_opset <= op.last_opset && op.first_opset <= other.last_opset)
      throw invalid("op '{}' of domain '{}' is defined twice for opset {}", op.name, op.domain,
                    std::max(other.first_opset, op.first_opset));
  // The executor calls the op's own functions; this one only says that there is a launcher.
  void (*const has_launcher)(CudaCall&) = [](CudaCall&) {};
  add(OpDef{.op = op.name,
            .domain = op.domain,
            .first_opset = op.first_opset,
            .last_opset = op.last_opset,
            .cuda = op.cuda ? has_launcher : nullptr,
            .random = true});  // Nothing is known of it, so it is never folded or merged.
  custom_ops_.push_back(&op);
}

const CustomOp* Registry::custom(const OpDef& definition) const {
  for (const CustomOp* op : custom_ops_)
    if (op->name == definition.op && op->domain == definition.domain &&
        op->first_opset == definition.first_opset)
      return op;
  return nullptr;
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
