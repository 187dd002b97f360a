#pragma once

#include <span>

#include "core/thread_pool.h"

namespace winnow {

// Whether there is no NaN and no infinity.
bool all_finite(std::span<const float> values, ThreadPool& threads);

}  // namespace winnow
