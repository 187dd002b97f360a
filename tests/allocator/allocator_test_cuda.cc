#include <random>

#include "allocator/arena_layout.h"
#include "allocator/block_cache.h"
#include "allocator/cuda_handles.h"
#include "allocator/host_pool.h"
#include "tests/support/harness.h"
#include "winnow/error.h"

namespace winnow {
namespace {

constexpr int64_t kMegabyte = 1 << 20;

TEST(Arena, BuffersThatAreAliveTogetherNeverOverlap) {
  std::mt19937 random(1);
  std::vector<Lifetime> buffers;
  for (int first = 0; first < 300; ++first)
    buffers.push_back(
        {static_cast<int64_t>(random() % 5000), first, first + static_cast<int>(random() % 12)});
  const ArenaLayout layout = lay_out_by_liveness(buffers);
  for (std::size_t a = 0; a < buffers.size(); ++a) {
    ASSERT_EQ(layout.offsets[a] % kArenaAlignment, 0);
    ASSERT_LE(layout.offsets[a] + buffers[a].bytes, layout.bytes);
    for (std::size_t b = a + 1; b < buffers.size() && buffers[b].first <= buffers[a].last; ++b)
      ASSERT_TRUE(layout.offsets[a] + buffers[a].bytes <= layout.offsets[b] ||
                  layout.offsets[b] + buffers[b].bytes <= layout.offsets[a]);
  }
}

TEST(Arena, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain;
  for (int step = 0; step < 50; ++step) chain.push_back({kMegabyte, step, step + 1});
  EXPECT_EQ(lay_out_by_liveness(chain).bytes, 2 * kMegabyte);
}

TEST(HostPool, ReusesLargeBlocksUntilItIsTrimmed) {
  HostPool pool(0);
  const void* first = pool.allocate(DType::kUint8, {kMegabyte}).data();
  EXPECT_EQ(pool.used_bytes(), 0);
  EXPECT_GE(pool.cached_bytes(), kMegabyte);
  EXPECT_EQ(pool.allocate(DType::kUint8, {kMegabyte}).data(), first);
  pool.trim();
  EXPECT_EQ(pool.cached_bytes(), 0);
}

TEST(HostPool, LimitsWhatIsAliveAtOnce) {
  HostPool pool(3 * kMegabyte);
  Tensor held = pool.allocate(DType::kUint8, {2 * kMegabyte});
  EXPECT_THROW(pool.allocate(DType::kUint8, {2 * kMegabyte}), LimitExceeded);
  held = {};
  EXPECT_EQ(pool.allocate(DType::kUint8, {2 * kMegabyte}).bytes(), 2 * kMegabyte);
}

TEST(DevicePool, CountsLimitsAndTrims) {
  WINNOW_REQUIRE_GPU();
  const auto pool = std::make_shared<DevicePool>(0, 3 * kMegabyte);
  const SharedStream stream = make_stream();
  DeviceMemory held = pool->allocate(2 * kMegabyte, stream);
  EXPECT_EQ(pool->stats().used_bytes, 2 * kMegabyte);
  EXPECT_THROW(pool->allocate(2 * kMegabyte, stream), LimitExceeded);

  held = nullptr;
  ASSERT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  EXPECT_EQ(pool->stats().used_bytes, 0);
  EXPECT_EQ(pool->stats().peak_bytes, 2 * kMegabyte);
  EXPECT_GE(pool->stats().reserved_bytes, 2 * kMegabyte);
  pool->trim();
  EXPECT_EQ(pool->stats().reserved_bytes, 0);
}

TEST(DevicePool, TrimsWhatABusyStreamHasFreed) {
  WINNOW_REQUIRE_GPU();
  const auto pool = std::make_shared<DevicePool>(0, kMegabyte);
  pool->allocate(kMegabyte, make_stream());
  pool->trim();
  EXPECT_EQ(pool->stats().reserved_bytes, 0);
}

TEST(DevicePool, ReservesNoMoreThanItsLimitForBusyStreams) {
  WINNOW_REQUIRE_GPU();
  constexpr int64_t kLimit = 64 * kMegabyte;
  const auto pool = std::make_shared<DevicePool>(0, kLimit);
  for (int stream = 0; stream < 6; ++stream) pool->allocate(kLimit / 2, make_stream());
  EXPECT_LE(pool->stats().reserved_bytes, kLimit);
}

TEST(DevicePool, PutsOffAFreeUntilTheCaptureIsOver) {
  WINNOW_REQUIRE_GPU();
  const auto pool = std::make_shared<DevicePool>(0, 2 * kMegabyte);
  const auto drop_in_a_capture = [&](const SharedStream& stream) {
    DeviceMemory block = pool->allocate(kMegabyte, stream);
    ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
    block = nullptr;
    cudaGraph_t graph = nullptr;
    ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
    cudaGraphDestroy(graph);
  };
  const SharedStream stream = make_stream();
  drop_in_a_capture(stream);
  pool->allocate(1, stream);
  EXPECT_EQ(pool->stats().used_bytes, 0);

  drop_in_a_capture(make_stream());  // This stream never comes back.
  pool->allocate(2 * kMegabyte, stream);
  EXPECT_EQ(pool->stats().used_bytes, 0);
}

TEST(BlockCache, HandsOutABlockAgainOnlyOnceItIsLetGo) {
  int allocations = 0;
  BlockCache cache([&](int64_t) {
    ++allocations;
    return std::make_shared<std::byte>();
  });
  DeviceMemory first = cache.take(1000);
  EXPECT_NE(cache.take(1000), first);
  first = nullptr;
  cache.take(1000);
  cache.take(990);
  EXPECT_EQ(allocations, 2);
}

}  // namespace
}  // namespace winnow
