#include <gtest/gtest.h>

#include "tests/support/models.h"

namespace winnow::test {
namespace {

constexpr const char* kSum = R"(
    g (float[n] x, float[1] a, float[1] b, float[1] c) => (float[n] y)
    <float[1] a = {1}, float[1] b = {2}, float[1] c = {4}> { s = Sum(a, b, c) y = Add(x, s) })";

TEST(InitializerFeeds, EachSetOfFedNamesGetsItsOwnAnswer) {
  for (const std::string& device : devices()) {
    const Session session = open_graph(kSum, {.device = device, .fusion = false});
    ASSERT_EQ(session.inputs().size(), 1);
    ASSERT_EQ(session.initializer_inputs().size(), 3);
    // More sets than the session keeps. Each name that is fed counts as 0.
    for (const int fed : {0, 1, 2, 3, 4, 5, 6, 7, 1, 7, 0}) {
      std::vector<NamedValue> inputs = {{"x", floats({1}, {100})}};
      for (int bit = 0; bit < 3; ++bit)
        if ((fed >> bit & 1) != 0)
          inputs.push_back({session.initializer_inputs()[bit].name, floats({1}, {0})});
      EXPECT_EQ(session.run(inputs)[0].tensor().values<float>()[0], 107 - fed);
    }
  }
}

TEST(InitializerFeeds, EnqueueTakesThemAndUsesTheSessionsPool) {
  WINNOW_REQUIRE_GPU();
  const Session session = open_graph(kSum, {.device = "cuda"});
  const int64_t before = session.memory().device.used_bytes;
  const PendingRun run = session.enqueue({{"x", floats({1}, {100})}, {"c", floats({1}, {0})}});
  EXPECT_EQ(run.download()[0].values<float>()[0], 103);
  EXPECT_GT(session.memory().device.used_bytes, before);
}

}  // namespace
}  // namespace winnow::test
