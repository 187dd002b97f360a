#pragma once

#include <span>
#include <vector>

#include "core/portable.h"

namespace winnow {

inline constexpr int64_t kArenaAlignment = 256;

// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Places buffers so that two share memory only if their lifetimes do not meet.
ArenaLayout lay_out_by_liveness(std::span<const Lifetime> buffers);

}  // namespace winnow
