#pragma once

#include <cstdint>

namespace winnow {

// Bounds on what a model or an input may ask for. Passing one throws LimitExceeded.
struct Limits {
  int graph_nesting = 32;          // If, Loop and Scan bodies inside one another.
  int function_depth = 64;         // Functions that call functions.
  std::int64_t nodes = 2'000'000;  // After functions are expanded.
  int rank = 32;
  std::int64_t host_bytes = 0;    // Of runs in flight. 0: half of what the process may use.
  std::int64_t device_bytes = 0;  // The session's GPU pool. 0: whatever the card has.
};

}  // namespace winnow
