#include "graph/score_steps.h"

#include "graph/edit.h"

namespace winnow {

// The attribute holds, for each step: its op, its type, its number of operands, and those.
void set_score_steps(Node& node, const std::vector<ScoreStep>& steps) {
  std::vector<int64_t> words;
  for (const auto& [op, type, operands] : steps) {
    words.insert(words.end(),
                 {static_cast<int64_t>(op), static_cast<int64_t>(type), std::ssize(operands)});
    words.insert(words.end(), operands.begin(), operands.end());
  }
  set_attribute(node, {"steps", std::move(words)});
}

std::vector<ScoreStep> score_steps(const Node& node) {
  std::vector<ScoreStep> steps;
  const std::vector<int64_t>& words = node.integers("steps");
  for (auto word = words.begin(); word != words.end();) {
    const auto operands = word + 3, end = operands + word[2];
    steps.push_back({static_cast<ScalarOp>(word[0]), static_cast<DType>(word[1]), {operands, end}});
    word = end;
  }
  return steps;
}

}  // namespace winnow
