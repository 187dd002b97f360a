#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

namespace winnow {

// A boundary between two regimes of a kernel, or a size that a launcher is free to choose.
struct TuningEntry {
  std::string_view name;
  std::int64_t value;
  std::string_view meaning;

  // The values that work. Most entries are boundaries, which may lie anywhere.
  std::int64_t least = 0;
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
};

std::span<const TuningEntry> tuning_table();

}  // namespace winnow
