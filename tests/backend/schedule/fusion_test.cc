#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>

#include "tests/support/models.h"

namespace winnow::test {
namespace {

// Whether the graph takes that many launches, and gives the bits that it gives unfused, also on
// the scratch that a first run has left.
testing::AssertionResult fuses_into(int64_t launches, const std::string& graph,
                                    const std::vector<Tensor>& inputs,
                                    const std::map<std::string, int64_t>& tuning = {}) {
  RunStats stats;
  const Session session = open_graph(graph, {.device = "cuda", .tuning = tuning});
  const auto unfused = open_graph(graph, {.device = "cuda", .fusion = false, .tuning = tuning})
                           .run(in_order(inputs));
  for (int run = 0; run < 2; ++run) {
    const auto fused = session.run(in_order(inputs), {.stats = &stats});
    for (std::size_t i = 0; i < fused.size(); ++i)
      if (const auto difference = mismatch(fused[i], unfused[i]))
        return testing::AssertionFailure() << "output " << i << ": " << *difference;
  }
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

// The distinct kernels that are generated for all these sets of inputs together.
int64_t count_sources(const std::string& graph, const std::vector<std::vector<Tensor>>& inputs) {
  const std::string folder = testing::TempDir() + "winnow-sources-" + std::to_string(getpid());
  const Session session = open_graph(graph, {.device = "cpu", .dump_kernels = folder});
  for (const std::vector<Tensor>& set : inputs) session.plan(in_order(set), "cuda");
  const auto count = std::distance(std::filesystem::directory_iterator(folder), {});
  std::filesystem::remove_all(folder);
  return count;
}

// Each layer normalises the stream, transforms it by `step`, and adds that to the stream.
std::string residual_layers(int layers, const std::string& step) {
  std::string graph = fmt::format(
      "g (float[n, 8] h0, float[8, 8] w) => (float[n, 8] h{}) <int64[1] last = {{1}}> {{", layers);
  for (int i = 0; i < layers; ++i)
    graph += fmt::format(
        " a{0} = Abs(h{0})  m{0} = ReduceMax(a{0}, last)  n{0} = Div(h{0}, m{0})"
        " t{0} = {2}  h{1} = Add(h{0}, t{0})",
        i, i + 1, fmt::format(fmt::runtime(step), i));
  return graph + "}";
}

TEST(Fusion, EqualLayersShareTheirKernelsAtAnyDepthAndLength) {
  const auto rows = [](int64_t count) { return std::vector{reals({count, 8}), reals({8, 8})}; };
  for (const std::string step : {"MatMul(n{}, w)", "Tanh(n{})"}) {
    const int64_t shallow = count_sources(residual_layers(3, step), {rows(2)});
    EXPECT_LE(shallow, 4) << step;
    EXPECT_EQ(count_sources(residual_layers(60, step), {rows(2), rows(8), rows(777)}), shallow)
        << step;
  }
}

TEST(Fusion, AValueThatSeveralKernelsReadIsStoredWithoutALaunchOfItsOwn) {
  WINNOW_REQUIRE_GPU();
  EXPECT_TRUE(fuses_into(6, residual_layers(5, "Tanh(n{})"), {reals({3, 8}), reals({8, 8})}));
}

// TopK of computed scores, and a gather of what it picks.
std::string best_of(const std::string& type, int64_t k, const std::string& attributes = "") {
  return fmt::format(
      "g ({0}[?, ?] x, {0}[?, ?] y, float[?, ?] other) => ({0}[?, ?] v, float[?, ?] picked)"
      " <int64[1] k = {{{1}}}> {{ s = Max(x, y)  v, i = TopK<{2}>(s, k)"
      "  picked = GatherElements<{2}>(other, i) }}",
      type, k, attributes.empty() ? "axis = 1" : attributes);
}

TEST(Fusion, TopKComputesItsInputAndGathersItsResults) {
  WINNOW_REQUIRE_GPU();
  const auto takes_one = [](DType type, const Extents& extents, int64_t k,
                            const std::string& attributes = "") {
    const auto few_values = [&](int seed) { return random_whole(type, extents, 0, 100, seed); };
    return fuses_into(1, best_of(std::string(dtype_name(type)), k, attributes),
                      {few_values(1), few_values(2), reals(extents)});
  };
  EXPECT_TRUE(takes_one(DType::kFloat32, {40, 77}, 3));    // In warps.
  EXPECT_TRUE(takes_one(DType::kFloat32, {3, 300}, 20));   // A block for each row.
  EXPECT_TRUE(takes_one(DType::kFloat32, {2, 5001}, 50));  // Several.
  EXPECT_TRUE(takes_one(DType::kFloat16, {301, 3}, 20, "axis = 0"));
  EXPECT_TRUE(takes_one(DType::kInt64, {2, 2100}, 9));
  EXPECT_TRUE(takes_one(DType::kUint8, {5, 9}, 9));
}

TEST(Fusion, NeitherANewBatchNorANewLengthChangesTopKsSource) {
  std::vector<std::vector<Tensor>> inputs;
  for (const Extents& extents : {Extents{2, 300}, {7, 1000}, {3, 9000}})
    inputs.push_back({reals(extents), reals(extents), reals(extents)});
  EXPECT_EQ(count_sources(best_of("float", 20), inputs), 1);
}

TEST(Fusion, ASelectionLeavesWorkThatItsFewBlocksWouldDoSlowly) {
  const auto names = [](const Extents& extents, int64_t k) {
    const Text text{model_of(best_of("float", k)), {{"topk_busy_blocks", 4}}};
    return launches_of(text, {reals(extents), reals(extents), reals(extents)}).names;
  };
  EXPECT_EQ(names({1, 16'000}, 20).size(), 1);
  EXPECT_EQ(names({1, 17'000}, 20).size(), 2);  // Too many elements for each thread to compute.
  EXPECT_EQ(names({8, 2000}, 2000).size(), 2);  // Too many results for one block to gather.
}

TEST(Fusion, NmsComputesItsInputsAndGathersItsResults) {
  WINNOW_REQUIRE_GPU();
  const std::string graph = R"(
    g (float[b, 4, n] planes, float[b, c, n] logits, float[1] half) => (float[?] best, int64[?, 3] rows)
    <int64[1] limit = {20}, float[1] iou = {0.3}> {
      boxes = Transpose<perm = [0, 2, 1]>(planes)
      scores = Sigmoid(logits)
      threshold = Add(half, half)
      rows = NonMaxSuppression(boxes, scores, limit, iou, threshold)
      best = GatherND(scores, rows)
    })";
  for (const float half : {0.2f, 0.5f})
    EXPECT_TRUE(fuses_into(1, graph, {reals({2, 4, 90}), reals({2, 3, 90}), floats({1}, {half})},
                           {{"max_host_bytes", -1}}));
}

TEST(Fusion, TheStagesOfATailReadWhatThoseBeforeThemWrote) {
  WINNOW_REQUIRE_GPU();
  EXPECT_TRUE(fuses_into(1, R"(
    g (float[?, ?] x) => (float[?, ?] y) <int64[1] k = {70}, int64 last = {1}, int64[1] axes = {1}> {
      v, i = TopK(x, k)
      shares = Softmax(v)
      sums = CumSum(shares, last)
      total = ReduceSum(sums, axes)
      y = Div(sums, total)
    })",
                         {reals({5, 400})}));
}

TEST(Fusion, ABadIndexBeforeOrAfterASelectionIsBlamedOnItsNode) {
  const std::string graph = R"(
    g (float[4] x, int64[3] i, float[?] table) => (float[1] y) <int64[1] k = {1}> {
      [before] s = Gather(x, i)
      v, best = TopK(s, k)
      [after] y = Gather(table, best)
    })";
  const Tensor x = floats({4}, {1, 2, 3, 4});
  for (const std::string& device : devices()) {
    const Session session =
        open_graph(graph, {.device = device, .tuning = {{"max_host_bytes", -1}}});
    const auto run = [&](const Tensor& indices) {
      return session.run(in_order({x, indices, floats({2}, {7, 8})}))[0].tensor();
    };
    EXPECT_TRUE(throws<InvalidArgument>([&] { run(list({4, 0, 3})); }, "before")) << device;
    EXPECT_TRUE(throws<InvalidArgument>([&] { run(list({0, 1, 3})); }, "after")) << device;
    EXPECT_TRUE(same(run(list({0, 3, 1})), floats({1}, {8}))) << device;
  }
}

}  // namespace
}  // namespace winnow::test
