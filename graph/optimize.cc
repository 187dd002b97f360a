#include "graph/optimize.h"

#include "graph/passes/passes.h"
#include "graph/passes/sweep.h"

namespace winnow {

void optimize(Model& model, const OptimizeOptions& options) {
  remove_dead_nodes(model);
  fold_constants(model, options);
  update_captures(model);
}

}  // namespace winnow
