#pragma once

#include <cstdint>

namespace stress {

// What operator new has given, in any library, and has not got back.
std::int64_t live_heap_bytes();

}  // namespace stress
