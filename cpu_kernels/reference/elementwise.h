#pragma once

#include <span>

#include "core/plans/elementwise.h"

namespace winnow {

// Computes `count` consecutive results from as many consecutive elements of each operand.
using ElementLoop = void (*)(ScalarParams params, const void* const* operands, void* result,
                             int64_t count);

// The plan's op as a plain loop.
ElementLoop scalar_loop(const ElementwisePlan& plan);

// Throws the plan's division by zero, if it has one.
void check_divisors(const ElementwisePlan& plan, const void* divisors);

// `result` may be an operand that has its shape and element size.
void elementwise_reference(const ElementwisePlan& plan, std::span<const void* const> operands,
                           void* result);

}  // namespace winnow
