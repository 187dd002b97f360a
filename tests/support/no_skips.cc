// With WINNOW_NO_SKIPS set, as in CI, the tests fail where they would leave the GPU out.
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/gpusim/counters.h"
#include "tests/support/models.h"

namespace winnow::test {
namespace {

class NoSkips : public testing::Environment {
  void TearDown() override {
    if (std::getenv("WINNOW_NO_SKIPS") == nullptr) return;
    EXPECT_TRUE(has_gpu()) << "there is no GPU, real or simulated";
    // A card lacks what only the simulator can count.
    if (!gpusim::active()) return;
    EXPECT_EQ(testing::UnitTest::GetInstance()->skipped_test_count(), 0);
  }
};

const testing::Environment* const kNoSkips = testing::AddGlobalTestEnvironment(new NoSkips);

// Without it, the tests of fused kernels would compare the unfused ones with themselves.
TEST(Tools, NvrtcCompilesKernels) {
  WINNOW_REQUIRE_GPU();
  const Session session =
      open_graph("g (float[2] x) => (float[2] y) { a = Neg(x) b = Abs(a) y = Floor(b) }",
                 {.device = "cuda", .tuning = {{"max_host_bytes", -1}}});
  RunStats stats;
  session.run(in_order({floats({2}, {1, 2})}), {.stats = &stats});
  EXPECT_EQ(stats.gpu_nodes, 3);
  EXPECT_EQ(stats.launches, 1);
}

}  // namespace
}  // namespace winnow::test
