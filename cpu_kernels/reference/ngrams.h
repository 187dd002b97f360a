#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "core/portable.h"

namespace winnow {

// Counts known n-grams in sequences of token numbers.
class NgramCounter {
 public:
  // Each occurrence of `tokens` will add 1 to counts[column].
  void add(std::span<const int64_t> tokens, int64_t column);

  // Counts n-grams whose tokens are evenly spaced, with up to `max_skip` others between each two.
  void count(std::span<const int64_t> tokens, int64_t max_skip, std::span<float> counts) const;

 private:
  static constexpr int64_t kNoColumn = -1;

  // A trie. Node 0 is the root, and an edge goes from (node, token) to a node.
  std::map<std::pair<int64_t, int64_t>, int64_t> edges_;
  std::vector<int64_t> columns_ = {kNoColumn};
};

}  // namespace winnow
