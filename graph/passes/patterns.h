// Describes how a value is computed, as nested calls, for passes that look for many nodes at once.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "graph/passes/sweep.h"

namespace winnow {

// Whether a value fits. On the way it may store what it finds.
using Pattern = std::function<bool(ValueId)>;

// All patterns look through Identity nodes. They hold the references that they are given.
class Patterns {
 public:
  explicit Patterns(const Sweep& sweep) : sweep_(sweep) {}

  ValueId source(ValueId value) const;
  const Node* producer(ValueId value, std::string_view op) const;

  // The op with exactly these inputs. An integer attribute that is listed has that value or none.
  Pattern op(std::string_view name, std::vector<Pattern> inputs,
             std::vector<std::pair<std::string_view, int64_t>> attributes = {}) const;

  // An If with one result.
  Pattern branch(Pattern condition, Pattern then, Pattern otherwise) const;

  // `value` as it is when the pattern is tried, or an equal integer constant.
  Pattern same(const ValueId& value) const;

  Pattern any(ValueId& found) const;
  Pattern integer(int64_t number) const;  // A constant with one element.
  Pattern filled_with(double number) const;

  static Pattern either(Pattern first, Pattern second);

 private:
  const Sweep& sweep_;
};

}  // namespace winnow
