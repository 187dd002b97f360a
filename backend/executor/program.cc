#include "backend/executor/program.h"

#include <algorithm>
#include <unordered_set>

#include "core/dispatch.h"
#include "graph/keys.h"

namespace winnow {
namespace {

// Steps keep a bit for each of their first inputs.
constexpr int kMaskedInputs = 32;

InputUse use_of(const OpDef& definition, int input) {
  if (definition.shape_inputs.contains(input)) return InputUse::kShape;
  return definition.host_inputs.contains(input) ? InputUse::kHost : InputUse::kData;
}

bool holds_no_reals(DType type) {
  return type != DType::kUndefined && !is_floating(type) && type != DType::kComplex64 &&
         type != DType::kComplex128;
}

Capability capability_of(const Model& model, const Node& node, const OpDef& definition,
                         bool for_gpu) {
  Capability capability{.cost = definition.cost,
                        .slides_weights = definition.slides_weights,
                        .index_input = definition.indices.input,
                        .random = definition.random};
  capability.is_exact = definition.exact || std::ranges::all_of(node.outputs, [&](ValueId id) {
                          return id == kNoValue || holds_no_reals(model.values[id].type.element);
                        });
  // Each device has its own generator, so a node that moved would draw the same numbers twice.
  if (definition.random && node.has("seed")) capability.is_exact = false;
  std::vector<ValueId> on_device = node.outputs;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    capability.uses.push_back(use_of(definition, i));
    if (capability.uses.back() == InputUse::kData) on_device.push_back(node.inputs[i]);
  }
  for (const ValueId id : on_device) {
    if (id == kNoValue || !capability.gpu_refusal.empty()) continue;
    const ValueType& type = model.values[id].type;
    capability.gpu_refusal = gpu_refusal(definition, type.kind, type.element);
  }
  if (for_gpu && capability.gpu_refusal.empty())
    capability.gpu_refusal = missing_library(definition);
  return capability;
}

}  // namespace

std::string gpu_refusal(const OpDef& definition, ValueKind kind, DType type) {
  if (!WINNOW_HAS_CUDA) return "this build has no CUDA kernels";
  if (definition.cuda == nullptr) return fmt::format("{} has no CUDA kernel", definition.op);
  if (kind == ValueKind::kSequence || kind == ValueKind::kMap)
    return "sequences and maps stay on the CPU";
  if (type == DType::kString) return "strings stay on the CPU";
  if (type != DType::kUndefined && definition.cuda_takes != nullptr && !definition.cuda_takes(type))
    return fmt::format("{} has no CUDA kernel for {}", definition.op, type);
  return "";
}

std::string missing_library(const OpDef& definition) {
  return definition.cuda_lacks != nullptr ? definition.cuda_lacks() : "";
}

const Block& Step::body(std::string_view attribute) const {
  const Graph* graph = &node->graph(attribute);
  return **std::find_if(bodies.begin(), bodies.end(),
                        [graph](const auto& block) { return block->graph == graph; });
}

InputUse Step::use(int input) const { return use_of(*definition, input); }

Program::Program(Model model, const Registry& registry, bool for_gpu)
    : model_(std::move(model)), partition_(winnow::partition(model_, [&](const Node& node) {
        return capability_of(model_, node, registry.resolve(node), for_gpu);
      })) {
  Operations operations;
  main_ = compile(model_.main, registry, operations);
}

Block Program::compile(const Graph& graph, const Registry& registry, Operations& operations) const {
  Block block{.graph = &graph};
  // The CPU follows this order too, so that both devices meet the same error first.
  std::vector<std::reference_wrapper<const Node>> order(graph.nodes.begin(), graph.nodes.end());
  std::stable_sort(order.begin(), order.end(), [&](const Node& a, const Node& b) {
    return partition_.nodes.at(&a).phase < partition_.nodes.at(&b).phase;
  });
  for (const Node& node : order) {
    Step& step = block.steps.emplace_back();
    step.node = &node;
    step.definition = &registry.resolve(node);
    step.custom = registry.custom(*step.definition);
    step.placement = partition_.nodes.at(&node);
    if (std::optional<std::string> key = operation_key(node))
      step.operation = operations.try_emplace({step.definition, std::move(*key)}, operations.size())
                           .first->second;
    for (const Attribute& attribute : node.attributes)
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute.value))
        step.bodies.push_back(std::make_unique<Block>(compile(**body, registry, operations)));
  }
  mark_last_uses(block);
  return block;
}

void Program::mark_last_uses(Block& block) const {
  // Outer values are not the block's to free: a loop reads them again on its next trip.
  std::unordered_set<ValueId> alive(block.graph->inputs.begin(), block.graph->inputs.end());
  for (const Node& node : block.graph->nodes)
    alive.insert(node.outputs.begin(), node.outputs.end());
  alive.erase(kNoValue);
  for (const ValueId output : block.graph->outputs)
    if (alive.erase(output) > 0) block.leftovers.push_back(output);

  for (auto step = block.steps.rbegin(); step != block.steps.rend(); ++step) {
    const Node& node = *step->node;
    for (int i = 0; i < std::min<int64_t>(std::ssize(node.inputs), kMaskedInputs); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kNoValue) continue;
      if (constant(input) != nullptr) step->constant_inputs |= uint32_t{1} << i;
      const auto occurrences = std::count(node.inputs.begin(), node.inputs.end(), input) +
                               std::count(node.captures.begin(), node.captures.end(), input);
      if (alive.contains(input) && occurrences == 1) step->sole_last_inputs |= uint32_t{1} << i;
    }
    for (const auto* values : {&node.inputs, &node.captures, &node.outputs})
      for (const ValueId id : *values)
        if (alive.erase(id) > 0) step->dying.push_back(id);
  }
  block.leftovers.insert(block.leftovers.end(), alive.begin(), alive.end());
}

}  // namespace winnow
