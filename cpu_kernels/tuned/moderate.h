#pragma once

#include <span>

#include "core/thread_pool.h"

namespace winnow {

// Whether every magnitude is below 2^48. Then there is no NaN and no infinity, and no sum of
// fewer than 2^31 products can overflow to make one.
bool all_moderate(std::span<const float> values, ThreadPool& threads);

}  // namespace winnow
