// Several devices, forked children, and what a memory pool reserves.
#include <thread>

#include "tests/gpusim/tests/append_digit.h"

namespace gpusim {
namespace {

constexpr uint64_t kUnit = 32 << 20;

#define REQUIRE_TWO_DEVICES()                                                \
  if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count < 2) \
  GTEST_SKIP() << "it takes two devices"

cudaMemPool_t new_pool(uint64_t limit) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  properties.maxSize = limit;
  cudaMemPool_t pool = nullptr;
  ok(cudaMemPoolCreate(&pool, &properties));
  uint64_t everything = UINT64_MAX;
  ok(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  return pool;
}

uint64_t reserved(cudaMemPool_t pool) {
  uint64_t bytes = 0;
  ok(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &bytes));
  return bytes;
}

cudaError_t borrow_a_unit(cudaMemPool_t pool, cudaStream_t stream) {
  void* memory = nullptr;
  if (cudaMallocFromPoolAsync(&memory, kUnit, pool, stream) != cudaSuccess)
    return cudaGetLastError();
  return cudaFreeAsync(memory, stream);
}

TEST(Devices, OwnTheirStreamsAndEvents) {
  REQUIRE_TWO_DEVICES();
  const cudaStream_t first = new_stream();
  std::thread([&] {
    ok(cudaSetDevice(1));
    AppendDigit call{zeros(1), 7};
    EXPECT_EQ(call.launch(first), cudaErrorInvalidResourceHandle);
    const cudaStream_t second = new_stream();
    ok(call.launch(second));
    EXPECT_EQ(cudaEventRecord(record(second), first), cudaErrorInvalidResourceHandle);
    ok(cudaStreamWaitEvent(first, record(second)));
    EXPECT_EQ(download(call.number, 1)[0], 7);
  }).join();
  int current = -1;
  ok(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
}

TEST(Devices, CannotReachEachOthersMemory) {
  REQUIRE_TWO_DEVICES();
  expect_fault_only_if_planted("runs on device 0, but .* is on device 1", [](bool planted) {
    ok(cudaSetDevice(planted));
    int* number = zeros(1);
    ok(cudaSetDevice(0));
    ok(AppendDigit{number, 1}.launch(nullptr));
  });
}

TEST(ForkedChildren, HaveNoCudaAndNoPinnedMemory) {
  GPUSIM_REQUIRE();
  volatile int* pinned = nullptr;
  ok(cudaMallocHost(reinterpret_cast<void**>(const_cast<int**>(&pinned)), sizeof(int)));
  int device = 0;
  EXPECT_EXIT(_exit(cudaGetDevice(&device)), testing::ExitedWithCode(cudaErrorInitializationError),
              "");
  const auto touch = [&] {
    unsetenv(kJournalVariable);
    *pinned = 1;
  };
  EXPECT_EXIT(touch(), testing::ExitedWithCode(kFaultStatus), "forked child");
}

TEST(Pools, KeepWhatABusyStreamFreedFromOtherStreamsAndFromTrimming) {
  GPUSIM_REQUIRE();
  const cudaMemPool_t pool = new_pool(0);
  const cudaStream_t first = new_stream();
  ok(borrow_a_unit(pool, first));
  ok(borrow_a_unit(pool, first));
  EXPECT_EQ(reserved(pool), kUnit);
  ok(borrow_a_unit(pool, new_stream()));
  ok(cudaMemPoolTrimTo(pool, 0));
  EXPECT_EQ(reserved(pool), 2 * kUnit);
  ok(cudaStreamSynchronize(first));
  ok(cudaMemPoolTrimTo(pool, 0));
  EXPECT_EQ(reserved(pool), kUnit);
}

TEST(Pools, AtTheirLimitMakeAStreamWaitOnlyIfAllowed) {
  GPUSIM_REQUIRE();
  const cudaMemPool_t pool = new_pool(kUnit);
  ok(borrow_a_unit(pool, new_stream()));
  ok(borrow_a_unit(pool, new_stream()));
  int off = 0;
  ok(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &off));
  EXPECT_EQ(borrow_a_unit(pool, new_stream()), cudaErrorMemoryAllocation);
  EXPECT_EQ(reserved(pool), kUnit);
}

TEST(Pools, AreUnsafeDuringAnotherThreadsGlobalCapture) {
  expect_fault_only_if_planted("cudaFreeAsync: illegal.*another thread", [](bool planted) {
    const cudaStream_t captured = new_stream(), other = new_stream();
    void* memory = nullptr;
    ok(cudaMallocAsync(&memory, 4, other));
    ok(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    std::thread([&] {
      auto mode = planted ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed;
      ok(cudaThreadExchangeStreamCaptureMode(&mode));
      ok(cudaFreeAsync(memory, other));
    }).join();
    cudaGraph_t graph = nullptr;
    ok(cudaStreamEndCapture(captured, &graph));
  });
}

}  // namespace
}  // namespace gpusim
