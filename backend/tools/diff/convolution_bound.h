#pragma once

#include "backend/tools/diff/tape.h"

namespace winnow::diff {

// The largest error that docs/numerics.md allows in any result of this Conv or ConvTranspose. It
// passes the usual tolerance where all of the sums cancel.
double convolution_bound(const Step& step, const Execution& execution, const CpuResources& cpu);

}  // namespace winnow::diff
