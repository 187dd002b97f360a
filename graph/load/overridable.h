#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/load/source.h"

namespace winnow {

// An input that stands for the initializers of its name.
struct Overridable {
  Port port;
  std::vector<const NamedValue*> initializers;  // Several where bodies each hold a copy.
};

// Looks in the main graph, and then in its bodies. Leaves out names that no initializer has, and
// throws InvalidArgument for one that different bodies give to different tensors.
std::vector<Overridable> find_overridable(const SourceGraph& main,
                                          std::span<const std::string> names);

// The main graph's inputs that have an initializer, but for those in `overridable`.
std::vector<Port> inputs_with_initializers(const SourceModel& model,
                                           std::span<const std::string> overridable);

}  // namespace winnow
