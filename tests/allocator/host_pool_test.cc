#include "allocator/host_pool.h"

#include <gtest/gtest.h>

#include "tests/support/models.h"

namespace winnow::test {
namespace {

constexpr int64_t kMegabyte = 1 << 20;

TEST(HostPool, AChargeCountsUntilItIsDropped) {
  HostPool pool(3 * kMegabyte);
  pool.allocate(DType::kUint8, {2 * kMegabyte});
  std::shared_ptr<void> staging = pool.charge(2 * kMegabyte);
  EXPECT_TRUE(staging);
  EXPECT_EQ(pool.used_bytes(), 2 * kMegabyte);
  EXPECT_EQ(pool.cached_bytes(), 0);
  EXPECT_THROW(pool.allocate(DType::kUint8, {2 * kMegabyte}), LimitExceeded);
  EXPECT_THROW(pool.charge(2 * kMegabyte), LimitExceeded);
  staging = nullptr;
  EXPECT_EQ(pool.used_bytes(), 0);
}

TEST(HostPool, RefundsAnOutputOnceAndReusesItsBlock) {
  HostPool pool(3 * kMegabyte);
  Tensor output = pool.allocate(DType::kUint8, {2 * kMegabyte});
  const void* block = output.data();
  HostPool::hand_over(Sequence{DType::kUint8, {output, output.view({1})}});
  EXPECT_EQ(pool.used_bytes(), 0);
  output = {};
  EXPECT_EQ(pool.used_bytes(), 0);
  EXPECT_EQ(pool.allocate(DType::kUint8, {2 * kMegabyte}).data(), block);
}

TEST(HostLimit, DoesNotCountOutputsThatTheCallerKeeps) {
  constexpr int64_t kLength = kMegabyte / 4, kLimit = 10 * kMegabyte;
  for (const std::string& device : devices()) {
    const Session session = open_graph(
        "g (float[n] x) => (float[n] y, float[n] same) { y = Neg(x) same = Identity(x) }",
        {.device = device, .limits = {.host_bytes = kLimit}});
    const auto inputs = in_order({floats({kLength}, std::vector<float>(kLength, 1))});
    std::vector<std::vector<Value>> kept = {session.run(inputs)};
    const int64_t used = session.memory().host_used_bytes;
    for (int run = 0; run < (device == "cpu" ? 30 : 5); ++run) kept.push_back(session.run(inputs));
    EXPECT_EQ(kept[0][0].tensor().values<float>().back(), -1);
    EXPECT_EQ(session.memory().host_used_bytes, used);
    kept.clear();
    EXPECT_LE(session.memory().host_cached_bytes, kLimit);
  }
}

TEST(HostLimit, DoesNotCountTheTextOrItemsOfKeptOutputs) {
  const Session session = open_graph(
      R"(g (float[n] x) => (string[n] text, seq(float) items) {
           text = Cast<to = 8>(x) y = Neg(x) items = SequenceConstruct(x, y) })",
      {.device = "cpu"});
  const std::vector<Value> kept = session.run(in_order({floats({2}, {1.5, 2.5})}));
  EXPECT_EQ(kept[0].tensor().values<std::string>()[1], "2.5");
  EXPECT_EQ(session.memory().host_used_bytes, 0);
}

}  // namespace
}  // namespace winnow::test
