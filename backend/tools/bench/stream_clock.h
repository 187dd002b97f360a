#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "winnow/cuda.h"

namespace winnow {

// Tells when a stream passed given points, by CUDA events. The stream's device must be current.
class StreamClock {
 public:
  void mark(CudaStream stream);

  // Once the stream has finished: each mark's milliseconds since the first. Forgets them.
  std::vector<double> take();

  // Stalls the stream, so that the host gets ahead and marks do not measure its launching.
  static void hold(CudaStream stream, std::chrono::microseconds time);

 private:
  std::vector<std::shared_ptr<void>> events_;
  std::size_t used_ = 0;
};

}  // namespace winnow
