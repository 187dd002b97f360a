#pragma once

#include "cpu_kernels/reference/elementwise.h"

namespace winnow {

// The plan's op as a SIMD loop, or null where there is none. It gives the scalar loop's bits,
// except for the transcendental functions.
ElementLoop vector_loop(const ElementwisePlan& plan);

}  // namespace winnow
