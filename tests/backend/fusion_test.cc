#include "tests/support/models.h"

namespace winnow::test {
namespace {

// Whether the graph takes that many launches, and gives the bits that it gives unfused.
testing::AssertionResult fuses_into(int64_t launches, const std::string& graph,
                                    const std::vector<Tensor>& inputs,
                                    const std::map<std::string, int64_t>& tuning = {}) {
  RunStats stats;
  const auto fused = open_graph(graph, {.device = "cuda", .tuning = tuning})
                         .run(in_order(inputs), {.stats = &stats});
  const auto unfused = open_graph(graph, {.device = "cuda", .fusion = false, .tuning = tuning})
                           .run(in_order(inputs));
  for (std::size_t i = 0; i < fused.size(); ++i)
    if (const auto difference = mismatch(fused[i], unfused[i]))
      return testing::AssertionFailure() << "output " << i << ": " << *difference;
  if (stats.launches != launches)
    return testing::AssertionFailure() << "it takes " << stats.launches << " launches";
  return testing::AssertionSuccess();
}

Tensor reals(Extents extents, DType type = DType::kFloat32) {
  return random_real(type, std::move(extents), -3, 3);
}

TEST(Fusion, AChainRoundsAfterEachOpAsItsOwnKernelsDo) {
  WINNOW_REQUIRE_GPU();
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64}) {
    const std::string name(dtype_name(type));
    EXPECT_TRUE(fuses_into(1,
                           "g (" + name + "[n, 7] x, " + name + "[7] w) => (" + name +
                               "[n, 7] y, bool[n, 7] big) {"
                               "  a = Mul(x, w)  b = Add(a, x)  c = Sigmoid(b)  d = Div(c, w)"
                               "  big = Greater(d, x)  y = Where(big, d, a) }",
                           {reals({50, 7}, type), reals({7}, type)}))
        << name;
  }
}

TEST(Fusion, ViewsGathersConcatAndPadJoinTheChain) {
  WINNOW_REQUIRE_GPU();
  EXPECT_TRUE(fuses_into(1, R"(
    g (float[5, 6] x, int64[4] i) => (float[?, ?] y)
    <int64[2] from = {5, 1}, int64[2] to = {0, 5}, int64[2] axes = {0, 1}, int64[2] by = {-2, 1},
     int64[4] pads = {1, 0, 0, 2}, int64[2] twice = {1, 2}> {
      t = Transpose(x)
      s = Slice(t, from, to, axes, by)
      picked = Gather<axis = 1>(s, i)
      both = Concat<axis = 0>(picked, s)
      tiled = Tile(both, twice)
      y = Pad<mode = "reflect">(tiled, pads)
    })",
                         {reals({5, 6}), list({3, -1, 0, 0})}));
}

TEST(Fusion, ARowOpTakesInTheChainThatFeedsIt) {
  WINNOW_REQUIRE_GPU();
  for (const std::string op : {"Softmax(a)", "CumSum(a, last)", "ReduceSum(a, axes)"})
    EXPECT_TRUE(fuses_into(1,
                           "g (float[n, m] x) => (float[?, ?] y) <int64 last = {-1},"
                           "  int64[1] axes = {1}> { a = Mul(x, x)  y = " +
                               op + " }",
                           {reals({9, 77})}))
        << op;
}

TEST(Fusion, ALargeGatherKeepsItsTunedKernel) {
  WINNOW_REQUIRE_GPU();
  const std::string graph =
      "g (float[9, 8] x, int64[4] i) => (float[4, 8] y) { a = Gather(x, i)  b = Neg(a) y = Abs(b) "
      "}";
  EXPECT_TRUE(
      fuses_into(2, graph, {reals({9, 8}), list({1, 8, 0, 1})}, {{"fusion_large_elements", 32}}));
}

TEST(Fusion, EveryIndexAndDivisorIsCheckedEvenIfItsResultIsDropped) {
  for (const std::string op : {"Gather(x, i)", "Div(x, i)"}) {
    const std::string graph =
        "g (int64[3] x, int64[3] i) => (int64[1] y)"
        "  <int64[1] from = {0}, int64[1] to = {1}> {"
        "  [risky] a = " +
        op + "  b = Slice(a, from, to)  y = Neg(b) }";
    for (const std::string& device : devices())
      EXPECT_TRUE(throws<InvalidArgument>(
          [&] {
            open_graph(graph, {.device = device}).run(in_order({list({1, 2, 3}), list({1, 0, 3})}));
          },
          "risky"))
          << op << " on " << device;
  }
}

TEST(Fusion, AnInputIsReadBeforeAScatterOverwritesIt) {
  WINNOW_REQUIRE_GPU();
  const Text text{model_of(R"(
    g (float[4] x, int64[1, 1] at, float[1] update) => (float[4] y) {
      a = Neg(x)
      before = Mul(a, a)
      after = ScatterND(a, at, update)
      y = Add(before, after)
    })")};
  EXPECT_TRUE(devices_agree(text, {reals({4}), ints({1, 1}, {2}), floats({1}, {50})}));
}

}  // namespace
}  // namespace winnow::test
