#pragma once

#include "core/portable.h"

namespace winnow {

// How many items, each of which touches `bytes_per_item`, are worth handing to another thread.
int64_t grain_for(int64_t bytes_per_item);

}  // namespace winnow
