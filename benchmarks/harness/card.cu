#include <cuda_runtime.h>

#include <chrono>
#include <stdexcept>

#include "benchmarks/harness/card.h"

namespace winnow::benchmarks::card {
namespace {

constexpr int kThreads = 256;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void nothing() {}

// Writing instead would leave dirty lines, which the timed work would pay to evict.
__global__ void read_zeros(uint4* zeros, std::int64_t count) {
  const std::int64_t at = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (at >= count) return;
  const uint4 value = zeros[at];
  if ((value.x | value.y | value.z | value.w) != 0) zeros[at] = {};
}

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

}  // namespace

std::shared_ptr<void> allocate(std::int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  const std::shared_ptr<void> owner(memory, cudaFree);
  check(cudaMemsetAsync(memory, 0, bytes));
  return owner;
}

void copy(void* to, const void* from, std::int64_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault));
}

void launch_nothing() {
  nothing<<<1, 1>>>();
  check(cudaGetLastError());
}

Stopwatch make_stopwatch(std::int64_t flush_bytes) {
  return
      [zeros = allocate(flush_bytes), count = flush_bytes / std::int64_t{sizeof(uint4)},
       start = make_event(), end = make_event()](Clock clock, const std::function<void()>& work) {
        read_zeros<<<count / kThreads + 1, kThreads>>>(static_cast<uint4*>(zeros.get()), count);
        if (clock == Clock::kHost) {
          check(cudaDeviceSynchronize());
          const auto called = std::chrono::steady_clock::now();
          work();
          check(cudaDeviceSynchronize());
          return std::chrono::duration<double>(std::chrono::steady_clock::now() - called).count();
        }
        check(cudaEventRecord(start.get()));
        work();
        check(cudaEventRecord(end.get()));
        check(cudaEventSynchronize(end.get()));
        float milliseconds = 0;
        check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
        return milliseconds / 1e3;
      };
}

}  // namespace winnow::benchmarks::card
