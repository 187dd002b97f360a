#include <algorithm>
#include <cmath>
#include <set>
#include <thread>

#include "core/elements.h"
#include "tests/support/harness.h"
#include "winnow/session.h"

namespace winnow::test {
namespace {

using enum DType;

Session open(const std::string& nodes, const std::string& device) {
  return Session::from_bytes(
      R"(<ir_version: 10, opset_import: ["": 22]> g (double[?] x) => (y) {)" + nodes + "}",
      {.device = device, .fusion = false});
}

Tensor draw(const Session& session, int64_t count, RunStats* stats = nullptr) {
  return session.run({{"x", random_real(kFloat64, {count}, 0, 1)}}, {.stats = stats})[0].tensor();
}

TEST(Random, ASeedGivesNumpysNumbersOnEveryDevice) {
  EXPECT_TRUE(gives({"RandomUniform", "shape = [2], dtype = 11, seed = 0.0"}, {},
                    {make(kFloat64, {2}, {0.5488135039273248, 0.7151893663724195})}));
  for (const DType type : {kFloat32, kFloat16, kBFloat16, kFloat64}) {
    const Tensor x = random_real(type, {7, 100}, -1, 1);
    Op uniform{"RandomUniformLike", "low = -2.0, high = 3.0, seed = 5.0"};
    uniform.device_sized = {{0, 0, 5}};
    EXPECT_TRUE(devices_agree(uniform, {x}));
    EXPECT_TRUE(devices_agree({"RandomNormalLike", "mean = 1.0, seed = 0.5"}, {x}, {1e-14, 1e-14}));
    EXPECT_TRUE(
        devices_agree({"Dropout", "seed = 3", 2}, {x, floats({}, {0.3F}), make(kBool, {}, {1})}));
  }
  EXPECT_TRUE(devices_agree(Op{"RandomUniformLike"}, {floats({0}, {})}));
}

TEST(Random, DropoutOutsideTrainingKeepsAll) {
  const Tensor x = floats({2}, {1, 2});
  EXPECT_TRUE(gives({"Dropout", "", 2}, {x}, {x, make(kBool, {2}, {1, 1})}));
  EXPECT_TRUE(gives({"Dropout", "", 2, 7}, {x}, {x, floats({2}, {1, 1})}));
}

// The second node is equal to the first, and must not share its generator.
TEST(Random, ASeededSequenceGoesOnThroughRunsGraphsAndNewLengths) {
  WINNOW_REQUIRE_GPU();
  const std::string nodes =
      R"(a = RandomUniformLike<seed = 1.0>(x)  b = RandomUniformLike<seed = 1.0>(x)
                               y = Concat<axis = 0>(a, b))";
  const Session cpu = open(nodes, "cpu"), gpu = open(nodes, "cuda");
  RunStats stats;
  for (const int64_t count : {3, 700, 0, 50, 50, 50, 50, 50})
    EXPECT_TRUE(same(draw(gpu, count, &stats), draw(cpu, count))) << count;
  EXPECT_EQ(stats.cpu_nodes, 0);
  EXPECT_TRUE(stats.cuda_graph);
}

TEST(Random, NoTwoRunsSessionsOrThreadsRepeatANumber) {
  WINNOW_REQUIRE_GPU();
  constexpr int kThreads = 2, kRuns = 5, kCount = 300;
  std::set<double> seen;
  for (const std::string seed : {"", "", "<seed = 2.0>"}) {
    const Session session =
        open("r = RandomUniformLike" + seed + "(x)  n = Neg(r)  y = Neg(n)", "cuda");
    std::vector<Tensor> results(kThreads * kRuns);
    {
      std::vector<std::jthread> callers;
      for (int caller = 0; caller < kThreads; ++caller)
        callers.emplace_back([&, caller] {
          for (int i = 0; i < kRuns; ++i) results[caller * kRuns + i] = draw(session, kCount);
        });
    }
    for (const Tensor& result : results)
      for (const double value : result.values<double>()) seen.insert(value);
  }
  EXPECT_EQ(seen.size(), 3 * kThreads * kRuns * kCount);
}

// By Kolmogorov and Smirnov's test, which a right generator fails less than once in 10^9 runs.
TEST(Random, UnseededNumbersFollowTheirDistributions) {
  WINNOW_REQUIRE_GPU();
  constexpr int kCount = 8000;
  const auto distance = [&](const std::string& node, double (*share_below)(double)) {
    std::vector<double> values = to_doubles(draw(open(node, "cuda"), kCount));
    std::ranges::sort(values);
    double largest = 0;
    for (int i = 0; i < kCount; ++i)
      largest = std::max(largest, std::abs(share_below(values[i]) - (i + 0.5) / kCount));
    return largest * std::sqrt(kCount);
  };
  EXPECT_LT(distance("y = RandomUniformLike<low = 1.0, high = 3.0>(x)",
                     [](double x) { return (x - 1) / 2; }),
            3.3);
  EXPECT_LT(distance("y = RandomNormalLike<mean = 1.0, scale = 2.0>(x)",
                     [](double x) { return std::erfc((1 - x) / std::sqrt(8.0)) / 2; }),
            3.3);
}

TEST(Multinomial, PicksTheSameClassesOnEveryDevice) {
  for (const int64_t classes : {1, 7, 1500}) {
    Op op{"Multinomial", "sample_size = 20, seed = 4.0, dtype = 7"};
    op.device_sized = {{0, 0, 2}};
    EXPECT_TRUE(devices_agree(op, {random_real(kFloat16, {3, classes}, -4, 4)}));
  }
  const Tensor masked = floats({2, 3}, {-INFINITY, 0, NAN, INFINITY, 9, -INFINITY});
  EXPECT_TRUE(
      gives({"Multinomial", "sample_size = 2"}, {masked}, {make(kInt32, {2, 2}, {1, 1, 0, 0})}));
  EXPECT_TRUE(fails_with({"Multinomial"}, {floats({3, 1}, {0, NAN, -INFINITY})},
                         "row 1 has no possible class"));
  EXPECT_TRUE(fails_with({"Multinomial"}, {floats({1, 0}, {})}, "row 0 has no possible class"));
}

}  // namespace
}  // namespace winnow::test
