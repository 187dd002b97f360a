#pragma once

#include <string>

namespace winnow {

// Thrown by CudaCall::decline to the executor, and never seen by users.
struct Declined {
  std::string reason;
};

}  // namespace winnow
