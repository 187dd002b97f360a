#pragma once

#include <span>

#include "core/plans/elementwise.h"
#include "core/thread_pool.h"

namespace winnow {

// `result` may be an operand that has its shape and element size.
void elementwise_tuned(const ElementwisePlan& plan, std::span<const void* const> operands,
                       void* result, ThreadPool& threads);

}  // namespace winnow
