#pragma once

#include <string>
#include <vector>

#include "winnow/session.h"

namespace winnow::cli {

// A seeded value for each required input. `shapes` are NAME=AxBxC; other free axes have length 1,
// unless one of those gives a length to their name.
std::vector<NamedValue> random_inputs(const std::vector<PortInfo>& ports,
                                      const std::vector<std::string>& shapes, std::uint64_t seed);

}  // namespace winnow::cli
