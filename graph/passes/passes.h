// Each pass is in the file of its name. optimize() sets their order.
#pragma once

#include "graph/optimize.h"

namespace winnow {

// Runs the nodes whose inputs are all constant, unless that would take much more memory.
void fold_constants(Model& model, const OptimizeOptions& options);

}  // namespace winnow
