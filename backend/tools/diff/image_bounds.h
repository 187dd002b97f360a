#pragma once

#include "backend/tools/diff/tape.h"

namespace winnow::diff {

// The largest error that docs/numerics.md allows in any result of an op that averages, interpolates
// or normalises images, and 0 for any other op. It passes the usual tolerance where all of the
// results are small beside the inputs.
double image_bound(const Node& node, const Execution& execution);

}  // namespace winnow::diff
