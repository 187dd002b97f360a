#pragma once

#include "backend/trace/trace_builder.h"

namespace winnow {

// The caller's device memory for an output.
struct Destination {
  int alignment;
  int replaces_input = -1;
};

// Records what puts each output there: usually nothing, since the kernel that computes it is
// pointed there. `inputs` has the buffer of each input that an output replaces.
void deliver_outputs(TracedOperands outputs, std::span<const Destination> destinations,
                     std::span<const std::shared_ptr<Buffer>> inputs, TraceBuilder& builder);

}  // namespace winnow
