#include "graph/passes/patterns.h"

#include <algorithm>

#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow {

ValueId Patterns::source(ValueId value) const {
  while (sweep_.original(value) != value) value = sweep_.original(value);
  return value;
}

const Node* Patterns::producer(ValueId value, std::string_view op) const {
  return sweep_.producer(source(value), op);
}

Pattern Patterns::op(std::string_view name, std::vector<Pattern> inputs,
                     std::vector<std::pair<std::string_view, int64_t>> attributes) const {
  return
      [this, name, inputs = std::move(inputs), attributes = std::move(attributes)](ValueId value) {
        const Node* node = producer(value, name);
        if (node == nullptr || node->inputs.size() != inputs.size()) return false;
        for (const auto& [attribute, number] : attributes)
          if (node->integer(attribute, number) != number) return false;
        for (std::size_t at = 0; at < inputs.size(); ++at)
          if (node->inputs[at] == kNoValue || !inputs[at](node->inputs[at])) return false;
        return true;
      };
}

Pattern Patterns::branch(Pattern condition, Pattern then, Pattern otherwise) const {
  return [this, condition = std::move(condition), then = std::move(then),
          otherwise = std::move(otherwise)](ValueId value) {
    const Node* node = producer(value, "If");
    if (node == nullptr || node->outputs.size() != 1) return false;
    const auto gives = [&](std::string_view body, const Pattern& result) {
      const std::vector<ValueId>& outputs = node->graph(body).outputs;
      return outputs.size() == 1 && result(outputs[0]);
    };
    return condition(node->inputs[0]) && gives("then_branch", then) &&
           gives("else_branch", otherwise);
  };
}

Pattern Patterns::same(const ValueId& value) const {
  return [this, &value](ValueId other) {
    const std::optional<int64_t> number = sweep_.integer(source(value));
    return source(other) == source(value) || (number && sweep_.integer(source(other)) == number);
  };
}

Pattern Patterns::any(ValueId& found) const {
  return [this, &found](ValueId value) {
    found = source(value);
    return true;
  };
}

Pattern Patterns::integer(int64_t number) const {
  return [this, number](ValueId value) { return sweep_.integer(source(value)) == number; };
}

Pattern Patterns::filled_with(double number) const {
  return [this, number](ValueId value) {
    while (const Node* node = sweep_.producer(value)) {
      if (!is_any_of(*node, {"Identity", "Cast", "Expand", "Unsqueeze"})) return false;
      value = node->inputs[0];
    }
    const Tensor* constant = sweep_.tensor(value);
    return constant != nullptr && is_one_of(NumberTypes{}, constant->type()) &&
           std::ranges::count(to_doubles(*constant), number) == constant->size();
  };
}

Pattern Patterns::either(Pattern first, Pattern second) {
  return [first = std::move(first), second = std::move(second)](ValueId value) {
    return first(value) || second(value);
  };
}

}  // namespace winnow
