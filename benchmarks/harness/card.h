// The little of CUDA that timing needs. All work goes on the legacy default stream, as PyTorch's
// and CuPy's does. Failures throw std::runtime_error, as does every call in a build without CUDA.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace winnow::benchmarks::card {

std::shared_ptr<void> allocate(std::int64_t bytes);

// Between any two kinds of memory. It waits only as cudaMemcpyAsync does.
void copy(void* to, const void* from, std::int64_t bytes);

void launch_nothing();

enum class Clock : std::uint8_t {
  kEvents,  // The device's, around the work. The host enqueues it while L2 is still being flushed.
  kHost,    // From the call, on an idle device, until the device is idle again.
};

// Flushes L2 by reading `flush_bytes`, and gives the seconds that one call of `work` then takes.
using Stopwatch = std::function<double(Clock clock, const std::function<void()>& work)>;
Stopwatch make_stopwatch(std::int64_t flush_bytes);

// Several times any card's L2, and about 170 us of an H100's time.
inline constexpr std::int64_t kFlushBytes = 512 << 20;

}  // namespace winnow::benchmarks::card
