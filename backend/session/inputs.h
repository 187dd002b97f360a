// Matches a caller's values to a model's inputs, and checks them against their declarations.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "allocator/host_pool.h"
#include "graph/ir.h"

namespace winnow {

// One value for each port, pointing into `given` or at the port's default.
std::vector<const Value*> match_inputs(std::span<const Port> ports,
                                       std::span<const NamedValue> given, int max_rank);

// `values`, and zeros for each other input that is required or that `shapes` names.
std::vector<NamedValue> zero_inputs(std::span<const Port> ports,
                                    const std::map<std::string, Extents>& shapes,
                                    std::vector<NamedValue> values, HostPool& memory);

}  // namespace winnow
