#pragma once

#include "core/portable.h"

namespace winnow {

// How far past its last element repeat_each() may write.
inline constexpr int64_t kRepeatOverrunBytes = 64;

// Writes `times` copies of each of `count` consecutive elements of 1, 2, 4 or 8 bytes.
void repeat_each(const void* from, int element_size, int64_t count, int64_t times, void* to);

}  // namespace winnow
