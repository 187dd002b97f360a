#include "backend/session/prepare_model.h"

#include "backend/ops/random.h"
#include "graph/edit.h"
#include "graph/passes/optimize.h"

namespace winnow {
namespace {

void add_generator_states(Model& model, Graph& graph, const Registry& registry) {
  for (Node& node : graph.nodes) {
    for (Graph* body : subgraphs(node)) add_generator_states(model, *body, registry);
    const OpDef& definition = registry.resolve(node);
    if (definition.random && registry.custom(definition) == nullptr)
      add_generator_state(model, node);
  }
}

OptimizeOptions passes_with(const Registry& registry, const CpuResources& cpu, bool rewrite) {
  return {.evaluate =
              [&](const Node& node, std::span<const Value> inputs, int64_t max_bytes) {
                return fold_node(node, inputs, max_bytes, registry, cpu);
              },
          .is_random = [&](const Node& node) { return registry.resolve(node).random; },
          .channels_last = [&](const Node& node) { return registry.resolve(node).channels_last; },
          .has_gpu_library =
              [&](const Node& node) {
                return WINNOW_HAS_CUDA && missing_library(registry.resolve(node)).empty();
              },
          .rewrite = rewrite};
}

}  // namespace

std::optional<std::vector<Value>> fold_node(const Node& node, std::span<const Value> inputs,
                                            int64_t max_bytes, const Registry& registry,
                                            const CpuResources& cpu) {
  Step step{.node = &node, .definition = &registry.resolve(node)};
  if (step.definition->random || step.definition->cpu == nullptr) return std::nullopt;
  std::vector<const Value*> arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    arguments.push_back(node.inputs[i] == kNoValue ? nullptr : &inputs[i]);
  try {
    return fold_on_cpu(step, cpu, arguments, max_bytes);
  } catch (const Error&) {
    return std::nullopt;  // It may lie in a branch that no run takes.
  }
}

Model prepare_model(const ModelLoader& load, const SessionOptions& options,
                    const Registry& registry, const CpuResources& cpu) {
  const auto defined = [&](std::string_view domain, std::string_view op) {
    std::vector<OpsetRange> ranges;
    for (const OpDef& definition : registry.definitions(domain, op))
      ranges.push_back({definition.first_opset, definition.last_opset});
    return ranges;
  };
  std::vector<std::string> overridable = options.overridable;
  for (const auto& [name, tensor] : options.device_weights) overridable.push_back(name);
  Model model = load({.defined = defined,
                      .overridable = overridable,
                      .limits = options.limits,
                      .map_weights = options.map_weights});
  optimize(model, passes_with(registry, cpu, options.rewrites));
  add_generator_states(model, model.main, registry);
  return model;
}

Program make_program(Model model, bool for_gpu, const Registry& registry, const CpuResources& cpu) {
  if (for_gpu) adapt_to_gpu(model, passes_with(registry, cpu, true));
  return {std::move(model), registry, for_gpu};
}

}  // namespace winnow
