// Names for what tests of ops keep writing.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

namespace winnow::test {

using Names = std::vector<std::string>;  // Of launches.
using Tuning = std::map<std::string, int64_t>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

}  // namespace winnow::test
