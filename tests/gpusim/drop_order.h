// Plants a fault in whatever protocol a kernel has between its blocks.
#pragma once

#include "tests/gpusim/counters.h"

namespace gpusim {

// From now on, the race check takes every acquire, or every release, as relaxed. That goes for the
// halves of fences too.
inline void drop_order(bool acquires, bool releases) {
  detail::call("gpusimDropOrder", acquires, releases);
}

}  // namespace gpusim
