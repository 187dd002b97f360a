#pragma once

#include "backend/trace/tracer.h"

namespace winnow {

// Records what puts each output in the caller's device memory: usually nothing, since the kernel
// that computes it is pointed there.
std::vector<Result> deliver_outputs(std::span<const Wanted> outputs,
                                    std::span<const Destination> destinations, Tracer& tracer);

}  // namespace winnow
