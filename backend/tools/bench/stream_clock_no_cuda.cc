// Without CUDA there is no stream, so nothing calls these.
#include "backend/tools/bench/stream_clock.h"

namespace winnow {

void StreamClock::mark(CudaStream /*stream*/) {}
std::vector<double> StreamClock::take() { return {}; }
void StreamClock::hold(CudaStream /*stream*/, std::chrono::microseconds /*time*/) {}

}  // namespace winnow
