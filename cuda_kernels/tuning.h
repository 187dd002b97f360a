#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace winnow {

// A boundary between two regimes of a kernel, or a size that a launcher is free to choose.
struct TuningEntry {
  std::string_view name;
  std::int64_t value;
  std::string_view meaning;
};

std::span<const TuningEntry> tuning_table();

}  // namespace winnow
