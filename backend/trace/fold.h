// Computes shape arithmetic while tracing, so that it costs no launch. Sizes that are on the device
// are carried through it too, so that a Reshape or Slice by such a size needs no wait.
#pragma once

#include "backend/trace/call.h"

namespace winnow {

// Each operand whose elements the step uses must be known, or be sizes. It refuses a step that
// reads or makes a tensor of more than `max_bytes`, or whose results cannot be written as Dims.
Outcome fold_step(const Step& step, Operands operands, int64_t max_bytes, const CpuResources& cpu);

}  // namespace winnow
