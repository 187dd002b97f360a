// Joins ONNX's schemas, the loader's rules, the vendors' ops and the registry.
#include "winnow/operators.h"

#include <map>

#include "backend/executor/program.h"
#include "backend/ops/registry.h"
#include "graph/load/rules.h"
#include "graph/load/schema.h"
#include "graph/load/vendor/vendor.h"
#include "graph/recipe_domain.h"

namespace winnow {
namespace {

OperatorRole role_of(const OpDef& definition) {
  if (definition.cpu == nullptr) return OperatorRole::kUnknown;
  if (definition.cost == Cost::kHeavy) return OperatorRole::kHeavy;
  if (definition.cost == Cost::kSelects)
    return definition.moved_inputs.empty() ? OperatorRole::kSelection : OperatorRole::kLookup;
  if (definition.shape_inputs.contains(0) && definition.size_rule != nullptr)
    return OperatorRole::kShape;
  const bool knows_images = definition.channels_last == ChannelsLast::kInternalOp ||
                            definition.channels_last == ChannelsLast::kListsAxes;
  if (knows_images && definition.moved_inputs.empty()) return OperatorRole::kImageLayer;
  return definition.filters ? OperatorRole::kFilter : OperatorRole::kLight;
}

void add_traits(const OpDef& definition, OperatorInfo& info) {
  info.role = role_of(definition);
  info.random = definition.random;
  info.sized_by_data = definition.sized_by_data;
}

void add_kernels(const OpDef& definition, OperatorInfo& info) {
  add_traits(definition, info);
  for (OperatorType& each : info.types)
    each.has_cuda_kernel = gpu_refusal(definition, ValueKind::kTensor, each.type).empty();
}

class Catalogue {
 public:
  void add(const OpFacts& facts) {
    OperatorInfo& info = entry(facts.domain, facts.op);
    info.first_opset = facts.first_opset;
    if (facts.has_function) info.implementation = Implementation::kFunction;
    info.random = facts.has_function && facts.is_random;
    if (info.name == "Constant") info.implementation = Implementation::kPlanner;
    for (const auto& [type, since] : facts.types) info.types.push_back({type, since});
  }

  void add(const OpDef& definition) {
    if (definition.domain == kInternalDomain || definition.domain == kRecipeDomain) return;
    OperatorInfo& info = entry(definition.domain, definition.op);
    add_kernels(definition, info);
    const bool needs_no_kernel = definition.cpu == nullptr || info.role == OperatorRole::kShape;
    info.implementation = needs_no_kernel ? Implementation::kPlanner : Implementation::kKernel;
    // Its CPU kernel serves only sessions that turn rewrites off.
    if (info.name == "Compress") info.implementation = Implementation::kRewrite;
  }

  void add(const Rule& rule) {
    OperatorInfo& info = entry(rule.domain, rule.op);
    if (rule.before == kAlways) info.implementation = Implementation::kRewrite;
    for (const OpDef& definition : Registry::builtin().definitions({}, rule.renames_to))
      add_traits(definition, info);
    // The rule is for what exporters wrote before the op was standard.
    if (rule.before > info.first_opset) return;
    for (OperatorType& each : info.types)
      if (each.first_opset == info.first_opset) each.first_opset = 1;
    info.first_opset = 1;
  }

  void add(const VendorOp& op) {
    OperatorInfo& info = entry(op.domain, op.op);
    info.implementation = op.expand != nullptr ? Implementation::kRewrite : Implementation::kKernel;
    for (const DType type : Schema::of(op).data_types()) info.types.push_back({type});
    if (op.expand != nullptr) return;
    for (const OpDef& definition : Registry::builtin().definitions(kInternalDomain, op.op))
      add_kernels(definition, info);
  }

  std::vector<OperatorInfo> sorted() && {
    std::vector<OperatorInfo> all;
    for (auto& [name, info] : entries_) all.push_back(std::move(info));
    return all;
  }

 private:
  OperatorInfo& entry(std::string_view domain, std::string_view op) {
    const OperatorInfo fresh{.domain = std::string(domain.empty() ? "ai.onnx" : domain),
                             .name = std::string(op),
                             .last_opset = newest_opset(std::string(domain)).value_or(1)};
    return entries_.try_emplace({fresh.domain, fresh.name}, fresh).first->second;
  }

  std::map<std::pair<std::string, std::string>, OperatorInfo> entries_;
};

}  // namespace

std::vector<OperatorInfo> operators() {
  Catalogue catalogue;
  for (const OpFacts& facts : all_op_facts()) catalogue.add(facts);
  for (const OpDef& definition : Registry::builtin().all()) catalogue.add(definition);
  for (const Rule& rule : all_rules()) catalogue.add(rule);
  for (const VendorOp* op : all_vendor_ops()) catalogue.add(*op);
  return std::move(catalogue).sorted();
}

}  // namespace winnow
