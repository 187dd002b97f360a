// Matches a caller's values to a model's inputs, and checks them against their declarations.
#pragma once

#include <span>
#include <vector>

#include "graph/ir.h"

namespace winnow {

// One value for each port, pointing into `given` or at the port's default.
std::vector<const Value*> match_inputs(std::span<const Port> ports,
                                       std::span<const NamedValue> given, int max_rank);

}  // namespace winnow
