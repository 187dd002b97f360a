#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "winnow/session.h"

namespace winnow::cli {

inline std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

inline std::string describe_work(const RunStats& stats) {
  return fmt::format("{} on the GPU, {} on the CPU, {}, {}", counted(stats.gpu_nodes, "node"),
                     stats.cpu_nodes, counted(stats.launches, "launch"),
                     counted(stats.waits, "wait"));
}

}  // namespace winnow::cli
