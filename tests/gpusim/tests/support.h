#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <vector>

#include "tests/gpusim/conditions.h"
#include "tests/gpusim/protocol.h"

#define GPUSIM_REQUIRE() \
  if (!gpusim::active()) GTEST_SKIP() << "not under gpusim"

namespace gpusim {

inline void ok(cudaError_t status) { ASSERT_EQ(status, cudaSuccess); }

// Test memory and streams last until the process ends.
template <typename T = int>
T* allocate(size_t count) {
  void* memory = nullptr;
  ok(cudaMalloc(&memory, count * sizeof(T)));
  return static_cast<T*>(memory);
}

template <typename T = int>
T* upload(const std::vector<T>& values) {
  T* memory = allocate<T>(values.size());
  ok(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  ok(cudaDeviceSynchronize());
  return memory;
}

inline int* zeros(size_t count) { return upload(std::vector<int>(count)); }

template <typename T>
std::vector<T> download(const T* memory, size_t count) {
  std::vector<T> values(count);
  ok(cudaDeviceSynchronize());
  ok(cudaMemcpy(values.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline cudaEvent_t record(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  ok(cudaEventRecord(event, stream));
  return event;
}

// Runs `program` in a child process, which gpusim must end with a report that matches `pattern`.
template <typename Program>
void expect_fault(const char* pattern, Program program) {
  const auto unrecorded = [&] {
    unsetenv(kJournalVariable);  // Or the launcher would fail the whole test program.
    program();
  };
  keep_cuda_across_forks(true);
  EXPECT_EXIT(unrecorded(), testing::ExitedWithCode(kFaultStatus), pattern);
  keep_cuda_across_forks(false);
}

// `program(true)` has a planted fault, and `program(false)` is its corrected twin.
template <typename Program>
void expect_fault_only_if_planted(const char* pattern, Program program) {
  if (active()) expect_fault(pattern, [&] { program(true); });
  program(false);
  ok(cudaDeviceSynchronize());
  ok(cudaGetLastError());
}

}  // namespace gpusim
