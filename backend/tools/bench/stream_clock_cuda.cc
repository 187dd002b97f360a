#include <thread>
#include <utility>

#include "allocator/cuda_handles.h"
#include "backend/tools/bench/stream_clock.h"

namespace winnow {

void StreamClock::mark(CudaStream stream) {
  if (used_ == events_.size()) events_.emplace_back(make_event(cudaEventDefault));
  check_cuda(cudaEventRecord(static_cast<cudaEvent_t>(events_[used_++].get()), stream),
             "recording an event");
}

std::vector<double> StreamClock::take() {
  std::vector<double> times(std::exchange(used_, 0));
  // From one to the next, since a float loses microseconds over a long run.
  for (std::size_t i = 1; i < times.size(); ++i) {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(events_[i - 1].get()),
                                    static_cast<cudaEvent_t>(events_[i].get())),
               "reading an event");
    times[i] = times[i - 1] + milliseconds;
  }
  return times;
}

void StreamClock::hold(CudaStream stream, std::chrono::microseconds time) {
  const cudaHostFn_t sleep = [](void* count) {
    std::this_thread::sleep_for(std::chrono::microseconds(reinterpret_cast<std::intptr_t>(count)));
  };
  check_cuda(cudaLaunchHostFunc(stream, sleep, reinterpret_cast<void*>(time.count())),
             "holding the stream");
}

}  // namespace winnow
