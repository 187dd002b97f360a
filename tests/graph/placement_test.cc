// Where nodes go when a model has CPU nodes, or ops whose bits depend on the device.
#include <fmt/format.h>

#include "tests/support/models.h"

namespace winnow::test {
namespace {

using enum DType;

Tensor reals(Extents extents) { return random_real(kFloat32, std::move(extents), -1, 1); }

Plan plan_of(const std::string& graph, const std::vector<Tensor>& inputs,
             const std::string& device = "cuda") {
  return open_graph(graph, {.device = "cpu"}).plan(in_order(inputs), device);
}

const PlannedNode& node_named(const Plan& plan, const std::string& name) {
  return *std::ranges::find(plan.nodes, name, &PlannedNode::name);
}

// `middle` computes `mixed` from `a`, between two nodes that only the CPU has.
std::string between_cpu_nodes(const std::string& middle) {
  return fmt::format(R"(
    g (float[n, 2, 2] x, int64[4] order) => (float[?] y)
    <int64[1] k = {{4}}, int64[3] squares = {{-1, 2, 2}}, int64[4] fixed = {{3, 0, 2, 1}}
    > {{
      a = Det(x)
      {}
      square = Reshape(mixed, squares)
      [second] b = Det(square)
      [tail] y = Neg(b)
    }})",
                     middle);
}

const std::vector<Tensor> kSquares = {reals({4, 2, 2}), list({1, 0, 3, 2})};

TEST(Placement, LightWorkBetweenCpuNodesStaysOnTheCpu) {
  for (const char* middle :
       {"[middle] s = Sigmoid(a)  mixed = Mul(a, s)", "[middle] mixed = Gather(a, fixed)",
        "[middle] dot = MatMul(a, a)  mixed = Mul(a, dot)"}) {
    const Plan plan = plan_of(between_cpu_nodes(middle), kSquares);
    EXPECT_EQ(node_named(plan, "middle").place, Place::kCpu) << middle;
    EXPECT_NE(node_named(plan, "middle").reason.find("'second'"), std::string::npos) << middle;
    EXPECT_EQ(node_named(plan, "tail").place, Place::kCuda);
    EXPECT_EQ(plan.segments.size(), 1) << middle;
  }
}

TEST(Placement, SelectingBetweenCpuNodesGoesToTheGpu) {
  for (const char* middle :
       {"[middle] mixed, at = TopK(a, k)", "[middle] mixed = Gather(a, order)"}) {
    const Plan plan = plan_of(between_cpu_nodes(middle), kSquares);
    EXPECT_EQ(node_named(plan, "middle").place, Place::kCuda) << middle;
    EXPECT_EQ(plan.segments.size(), 2) << middle;
  }
}

TEST(Placement, ABackboneOnTheCpuAndItsTailTakeOneWait) {
  const std::string graph = R"(
    g (double[1, 1, h, w] image, double[1, 1, 1, 1] filter) => (double[1, 3] best, int64[1, 3] at)
    <double half = {0.5}, int64[1] k = {3}> {
      [prepare] centred = Sub(image, half)
      first = Conv(centred, filter)
      gate = Sigmoid(first)
      gated = Mul(first, gate)
      second = Conv(gated, filter)
      scores = Flatten(second)
      [rank] best, at = TopK(scores, k)
    })";
  const std::vector<Tensor> inputs = {random_real(kFloat64, {1, 1, 200, 200}, -1, 1),
                                      random_real(kFloat64, {1, 1, 1, 1}, -1, 1)};
  for (const char* device : {"cuda", "auto"}) {
    const Plan plan = plan_of(graph, inputs, device);
    EXPECT_EQ(plan.segments.size(), 1) << device;
    EXPECT_EQ(node_named(plan, "prepare").place, Place::kCpu);
    EXPECT_EQ(node_named(plan, "rank").place, Place::kCuda);
  }
}

TEST(Placement, AConvolutionBetweenCpuNodesGoesToTheGpu) {
  const Plan plan = plan_of(between_cpu_nodes(R"(
      image = Reshape(a, squares)
      w = Constant<value = float[2, 2, 1] {1, 2, 3, 4}>()
      [middle] mixed = Conv(image, w))"),
                            kSquares);
  EXPECT_EQ(node_named(plan, "middle").place, Place::kCuda);
}

TEST(Placement, AnInexactNodeIsPlacedAlikeAtEverySize) {
  const std::string graph = R"(
    g (float[n] x) => (float[n] shares, float[n] waves, float[n] exact)
    <int64 zero = {0}, int64 one = {1}> {
      [of_data] shares = Softmax(x)
      n = Size(x)
      steps = Range(zero, n, one)
      angles = Cast<to = 1>(steps)
      [of_lengths] waves = Sin(angles)
      [exact] exact = Neg(x)
    })";
  for (const int64_t n : {3, 40'000}) {
    const Plan plan = plan_of(graph, {reals({n})}, "auto");
    EXPECT_EQ(node_named(plan, "of_data").place, Place::kCuda) << n;
    EXPECT_EQ(node_named(plan, "of_lengths").place, Place::kCuda) << n;
    EXPECT_EQ(node_named(plan, "exact").place, n == 3 ? Place::kCpu : Place::kCuda);
  }
}

TEST(Placement, AnInexactNodeThatGivesAShapeStaysOnTheHost) {
  const Plan plan = plan_of(R"(
    g (float[n] x) => (float[?, ?] y) <float half = {0.5}> {
      n = Shape(x)
      area = Cast<to = 1>(n)
      [root] side = Pow(area, half)
      length = Cast<to = 7>(side)
      square = Concat<axis = 0>(length, length)
      negated = Neg(x)
      y = Reshape(negated, square)
    })",
                            {reals({16})});
  EXPECT_EQ(node_named(plan, "root").place, Place::kHost);
  EXPECT_EQ(plan.segments.size(), 1);
}

TEST(Placement, ARowsAnswerIsTheSameInAnyBatchByDefault) {
  WINNOW_REQUIRE_GPU();
  const Session session =
      open_graph("g (float[n, 64] x) => (float[n, 64] y) { y = Softmax(x) }", {});
  const Tensor x = reals({600, 64});
  EXPECT_TRUE(same(session.run(in_order({x.view({1, 64})}))[0].tensor(),
                   session.run(in_order({x}))[0].tensor().view({1, 64})));
}

}  // namespace
}  // namespace winnow::test
