#include "graph/load/functions.h"

#include "core/errors.h"

namespace winnow {

LocalFunctions::LocalFunctions(std::span<const SourceFunction> functions, const Limits& limits)
    : limits_(limits) {
  for (const SourceFunction& function : functions)
    functions_[{function.domain, function.name, function.overload}] = &function;
}

const SourceFunction* LocalFunctions::find(const SourceNode& node) const {
  const auto found = functions_.find({node.domain, node.op, node.overload});
  return found == functions_.end() ? nullptr : found->second;
}

int64_t LocalFunctions::expanded_size(const SourceFunction& function, int depth) {
  constexpr int64_t kBeingSized = -1;
  const auto [entry, is_new] = sizes_.emplace(&function, kBeingSized);
  if (!is_new && entry->second == kBeingSized)
    throw error<LimitExceeded>("function '{}' is recursive, so its calls nest without end",
                               function.name);
  if (!is_new) return entry->second;
  if (depth > limits_.function_depth)
    throw error<LimitExceeded>("calls of function '{}' nest deeper than the limit of {}",
                               function.name, limits_.function_depth);
  entry->second = expanded_size(function.body, depth);
  if (entry->second > limits_.nodes)
    throw error<LimitExceeded>("function '{}' expands to {} nodes, past the limit of {}",
                               function.name, entry->second, limits_.nodes);
  return entry->second;
}

int64_t LocalFunctions::expanded_size(const SourceGraph& graph, int depth) {
  int64_t size = std::ssize(graph.nodes);
  for (const SourceNode& node : graph.nodes) {
    if (const SourceFunction* callee = find(node))
      size = checked_add(size, expanded_size(*callee, depth + 1));
    for (const SourceAttribute& attribute : node.attributes)
      if (attribute.graph) size = checked_add(size, expanded_size(*attribute.graph, depth));
  }
  return size;
}

}  // namespace winnow
