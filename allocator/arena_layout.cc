#include "allocator/arena_layout.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/errors.h"

namespace winnow {
namespace {

// A best-fit allocator over offsets, which grows at its end.
class Gaps {
 public:
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap)
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    if (best == gaps_.end()) return grow(bytes);
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += next->second;
      gaps_.erase(next);
    }
    auto previous = gaps_.lower_bound(offset);
    if (previous != gaps_.begin() && (--previous)->first + previous->second == offset) {
      previous->second += bytes;
    } else {
      gaps_[offset] = bytes;
    }
  }

  int64_t end() const { return end_; }

 private:
  int64_t grow(int64_t bytes) {
    int64_t offset = end_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
      offset = gaps_.rbegin()->first;
      gaps_.erase(offset);
    }
    end_ = checked_add(offset, bytes);
    return offset;
  }

  std::map<int64_t, int64_t> gaps_;  // From offset to size.
  int64_t end_ = 0;
};

}  // namespace

ArenaLayout lay_out_by_liveness(std::span<const Lifetime> buffers) {
  const auto padded = [&](int i) {
    return round_up(std::max<int64_t>(buffers[i].bytes, 1), kArenaAlignment);
  };
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
    return std::pair(buffers[a].first, -buffers[a].bytes) <
           std::pair(buffers[b].first, -buffers[b].bytes);
  });

  ArenaLayout layout{std::vector<int64_t>(buffers.size())};
  Gaps gaps;
  std::multimap<int, int> live;  // From last step to buffer.
  for (const int i : order) {
    for (; !live.empty() && live.begin()->first < buffers[i].first; live.erase(live.begin()))
      gaps.give_back(layout.offsets[live.begin()->second], padded(live.begin()->second));
    layout.offsets[i] = gaps.take(padded(i));
    live.emplace(buffers[i].last, i);
  }
  layout.bytes = gaps.end();
  return layout;
}

}  // namespace winnow
