#include "cpu_kernels/reference/ngrams.h"

#include <algorithm>

namespace winnow {

void NgramCounter::add(std::span<const int64_t> tokens, int64_t column) {
  int64_t node = 0;
  for (const int64_t token : tokens) {
    const auto [edge, is_new] = edges_.try_emplace({node, token}, std::ssize(columns_));
    if (is_new) columns_.push_back(kNoColumn);
    node = edge->second;
  }
  columns_[node] = column;
}

void NgramCounter::count(std::span<const int64_t> tokens, int64_t max_skip,
                         std::span<float> counts) const {
  const int64_t length = std::ssize(tokens);
  for (int64_t skip = 0; skip <= std::min(max_skip, length); ++skip) {
    for (int64_t first = 0; first < length; ++first) {
      int64_t node = 0;
      for (int64_t at = first; at < length; at += skip + 1) {
        const auto edge = edges_.find({node, tokens[at]});
        if (edge == edges_.end()) break;
        node = edge->second;
        // A single token is the same at every spacing, and counts once.
        if (columns_[node] != kNoColumn && (skip == 0 || at > first)) ++counts[columns_[node]];
      }
    }
  }
}

}  // namespace winnow
