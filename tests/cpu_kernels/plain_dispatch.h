#pragma once

#include <cstddef>
#include <cstdint>

namespace winnow {

// The entry of its dispatch table that a kernel with no VNNI form takes.
size_t plain_dispatch_index(int64_t supported_targets);

}  // namespace winnow
