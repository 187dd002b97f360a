#pragma once

#include "cpu_kernels/reference/elementwise.h"

namespace winnow {

// The most elements that a VectorLoop takes in one step.
inline constexpr int kMostLanes = 64;

// An ElementLoop that also takes uniform operands. Where bit k of `uniform` is set, operand k is
// kMostLanes copies of one element, which serve every step.
using VectorLoop = void (*)(ScalarParams params, const void* const* operands, void* result,
                            int64_t count, unsigned uniform);

// The plan's op as a SIMD loop, or null where there is none. It gives the scalar loop's bits,
// except for the transcendental functions.
VectorLoop vector_loop(const ElementwisePlan& plan);

}  // namespace winnow
