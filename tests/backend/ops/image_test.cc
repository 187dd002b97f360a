// Convolution, pooling and the other ops on images. ONNX's suite pins the reference kernels' usual
// cases; these pin the corners, and the tuned kernels and the channels-last pass to the reference.
#include <algorithm>
#include <limits>
#include <thread>
#include <tuple>

#include "tests/support/harness.h"
#include "tests/support/instruction_sets.h"
#include "winnow/session.h"

namespace winnow::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Tolerance kRounding{.relative = 1e-4, .absolute = 1e-4};

Tensor noise(Extents extents, uint64_t seed = 1) {
  return random_real(DType::kFloat32, std::move(extents), -1, 1, seed);
}

testing::AssertionResult tuned_matches(const Op& op, const std::vector<Tensor>& inputs) {
  return same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0], kRounding)
         << " with " << op.attributes;
}

testing::AssertionResult cpu_gives(const Op& op, const std::vector<Tensor>& inputs,
                                   const Tensor& expected) {
  return gives(op, inputs, {expected}, kRounding, /*cpu_only=*/true);
}

// A float initializer in ONNX's text format.
std::string weight(const std::string& name, const Extents& extents) {
  const Tensor values = noise(extents, std::hash<std::string>()(name));
  std::string text = "float" + to_string(extents) + " " + name + " = {";
  for (const float value : values.values<float>()) text += std::to_string(value / 4) + ",";
  text.back() = '}';
  return text;
}

// A model from `x` to `y`, with weights for images of 16 channels.
struct Network {
  std::string model;

  explicit Network(const std::string& nodes)
      : model(
            R"(<ir_version: 10, opset_import: ["": 21]> g (float[?,?,?,?] x) => (float[?,?,?,?] y) <)" +
            weight("w", {16, 16, 3, 3}) + "," + weight("point", {16, 16, 1, 1}) + "," +
            weight("depthwise", {16, 1, 3, 3}) + "," + weight("b", {16}) + "," +
            weight("gain", {16, 1, 1}) + ", float low = {0}, float high = {0.5}> {" + nodes + "}") {
  }

  Session open(bool as_written) const {
    return Session::from_bytes(
        model,
        {.device = "cpu", .threads = 2, .reference_kernels = as_written, .rewrites = !as_written});
  }

  // One session serves all of the inputs, as it would in a server.
  testing::AssertionResult runs_as_written(const std::vector<Tensor>& inputs) const {
    const Session rewritten = open(false), written = open(true);
    for (const Tensor& x : inputs)
      if (auto result = same(rewritten.run({{"x", x}})[0].tensor(),
                             written.run({{"x", x}})[0].tensor(), kRounding);
          !result)
        return result << " for shape " << to_string(x.extents());
    return testing::AssertionSuccess();
  }

  int64_t nodes_run(const Tensor& x) const {
    RunStats stats;
    open(false).run({{"x", x}}, {.stats = &stats});
    return stats.cpu_nodes;
  }
};

const Tensor kImage = noise({1, 16, 17, 16});

TEST(Conv, TunedKernelsMatchTheReferenceForEachWindow) {
  for (const char* window :
       {"", "pads = [1, 0, 2, 1]", "strides = [2, 1], auto_pad = \"SAME_LOWER\"",
        "dilations = [2, 3], pads = [2, 2, 2, 2]", "pads = [5, 0, 0, 5]"})
    EXPECT_TRUE(tuned_matches({.name = "Conv", .attributes = window, .constants = {1}},
                              {kImage, noise({17, 16, 3, 3}), noise({17})}));
  EXPECT_TRUE(tuned_matches({"Conv", "group = 4"}, {kImage, noise({32, 4, 3, 3})}));
  EXPECT_TRUE(tuned_matches({"Conv"}, {noise({2, 16, 300}), noise({8, 16, 5})}));
  EXPECT_TRUE(tuned_matches({"Conv"}, {noise({1, 4, 9, 9, 9}), noise({8, 4, 3, 3, 3})}));
  EXPECT_TRUE(tuned_matches({"Conv"}, {noise({1, 2, 3, 3, 3, 3}), noise({2, 2, 2, 2, 2, 2})}));
  EXPECT_TRUE(tuned_matches({"ConvTranspose", "strides = [2, 2], group = 2"},
                            {kImage, noise({16, 3, 3, 3})}));
}

// Each count is just past a vector, a tile or a block of the kernel.
TEST(Conv, EveryInstructionSetTakesPartialTilesAndGroups) {
  const std::tuple<std::string, Extents, Extents> layers[] = {
      {"", {3, 5, 1, 1}, {7, 5, 1, 1}},
      {"", {1, 259, 1, 7}, {273, 259, 1, 1}},
      {"pads = [0, 0, 0, 1]", {1, 3, 2, 2}, {2, 3, 1, 1}},
      {"strides = [2, 2], pads = [3, 3, 3, 3]", {2, 3, 13, 17}, {41, 3, 7, 7}},
      {"group = 3", {2, 9, 5, 7}, {57, 3, 1, 1}},
      {"group = 3, pads = [1, 1, 1, 1]", {2, 3, 5, 7}, {6, 1, 3, 3}},
      {"group = 83, pads = [4, 1, 0, 5], dilations = [1, 2]", {2, 83, 5, 7}, {83, 1, 3, 3}},
      {"group = 3, strides = [3]", {2, 3, 40}, {3, 1, 4}}};
  for (const auto& [attributes, x, w] : layers) {
    const Op op{"Conv", attributes};
    const std::vector inputs{noise(x), noise(w, 2), noise({w[0]}, 3)};
    const Tensor expected = run(Target::kReference, op, inputs)[0];
    on_each_instruction_set([&] {
      EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], expected, kRounding)) << to_string(w);
    });
  }
}

TEST(Conv, SixteenBitResultsAreTheFloatOnesRoundedOnce) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16}) {
    // Whole numbers, whose sums are exact in float. Some pass the greatest float16.
    const std::vector inputs{random_whole(type, {1, 8, 3, 7}, -128, 128),
                             random_whole(type, {69, 8, 2, 2}, -128, 128, 2)};
    const Tensor expected = run(Target::kReference, Op{"Conv"}, inputs)[0];
    on_each_instruction_set(
        [&] { EXPECT_TRUE(same(run(Target::kCpu, Op{"Conv"}, inputs)[0], expected)); });
  }
}

TEST(Conv, ANanReachesOnlyTheWindowsAndTheGroupThatHoldIt) {
  Tensor x = noise({1, 6, 6, 6});
  x.mutable_values<float>()[3 * 36 + 14] = kNan;
  for (const int64_t groups : {1, 2, 6})
    EXPECT_TRUE(tuned_matches({"Conv", "pads = [1, 1, 1, 1], group = " + std::to_string(groups)},
                              {x, noise({6, 6 / groups, 3, 3})}));
}

// Long sums with few results, which a library is tempted to split between threads.
TEST(NetworkLayers, GiveTheSameBitsOnAnyNumberOfThreads) {
  const std::tuple<std::string, Extents, Extents> layers[] = {
      {"Conv", {1, 1024, 7, 7}, {64, 1024, 1, 1}},
      {"Conv", {1, 256, 9, 9}, {48, 256, 3, 3}},
      {"MatMul", {1, 1, 16, 8192}, {1, 1, 8192, 32}},
      {"MatMul", {1, 3, 40, 2048}, {1, 3, 2048, 40}}};
  for (const auto& [op, x, w] : layers) {
    const std::string model = R"(<ir_version: 10, opset_import: ["": 21]>
        g (float[?,?,?,?] x, float[?,?,?,?] w) => (float[?,?,?,?] y) { y = )" +
                              op + "(x, w) }";
    const Tensor input = noise(x), weights = noise(w, 2);
    const auto on = [&](int threads) {
      return Session::from_bytes(model, {.device = "cpu", .threads = threads})
          .run({{"x", input}, {"w", weights}})[0]
          .tensor();
    };
    const Tensor serial = on(1);
    for (const int threads : {2, 7, 32})
      EXPECT_TRUE(same(on(threads), serial)) << op << to_string(x) << " on " << threads;
  }
}

TEST(Conv, WithNoInputChannelsGivesTheBias) {
  EXPECT_TRUE(cpu_gives({"Conv"}, {noise({1, 0, 2}), noise({1, 0, 1}), floats({1}, {3})},
                        floats({1, 1, 2}, {3, 3})));
}

TEST(Conv, NamesWhatDoesNotFit) {
  EXPECT_TRUE(fails_with({"Conv"}, {kImage, noise({1, 3, 1, 1})}, "do not fit 16 input channels"));
  EXPECT_TRUE(fails_with({"Conv"}, {noise({1, 1, 2}), noise({1, 1, 5})}, "spans 5"));
  EXPECT_TRUE(fails_with({"Conv", "strides = [0]"}, {noise({1, 1, 2}), noise({1, 1, 1})},
                         "strides must be at least 1"));
}

TEST(Pool, TunedKernelsMatchTheReferenceForEachWindow) {
  for (const std::string window : {"pads = [1, 1, 1, 1]", "strides = [2, 2], ceil_mode = 1",
                                   "strides = [4, 4], ceil_mode = 1, pads = [1, 1, 1, 1]",
                                   "dilations = [2, 2], pads = [1, 0, 1, 2]", "strides = [5, 5]"}) {
    const std::string attributes = "kernel_shape = [3, 3], " + window;
    EXPECT_TRUE(tuned_matches({"MaxPool", attributes}, {kImage}));
    EXPECT_TRUE(tuned_matches({"AveragePool", attributes}, {kImage}));
    EXPECT_TRUE(tuned_matches({"AveragePool", attributes + ", count_include_pad = 1"}, {kImage}));
  }
  EXPECT_TRUE(tuned_matches({"GlobalAveragePool"}, {kImage}));
  EXPECT_TRUE(tuned_matches({"LRN", "size = 5, alpha = 0.5"}, {kImage}));
}

TEST(Pool, TheMaximumKeepsNanAndInfinity) {
  const Op op{"MaxPool", "kernel_shape = [2], strides = [2]"};
  EXPECT_TRUE(cpu_gives(op, {floats({1, 1, 4}, {kNan, 1, -kInfinity, -kInfinity})},
                        floats({1, 1, 2}, {kNan, -kInfinity})));
  for (const float odd : {kNan, -kInfinity}) {
    Tensor x = noise({1, 16, 514});
    std::ranges::fill(x.mutable_values<float>().last(2), odd);
    EXPECT_TRUE(tuned_matches(op, {x}));
  }
}

TEST(GridSample, PointsFarOutsideOrNotANumberAreSafe) {
  const std::vector inputs{floats({1, 1, 1, 2}, {1, 2}),
                           floats({1, 1, 3, 2}, {-1e30f, 0, kInfinity, 0, kNan, 0})};
  EXPECT_TRUE(cpu_gives({"GridSample"}, inputs, floats({1, 1, 1, 3}, {0, 0, 0})));
  EXPECT_TRUE(cpu_gives({"GridSample", "padding_mode = \"border\""}, inputs,
                        floats({1, 1, 1, 3}, {1, 2, 0})));
}

TEST(DeformConv, WithNoOffsetsIsAConvolution) {
  const Tensor x = noise({2, 4, 5, 6}), w = noise({6, 2, 2, 3});
  const std::string window = "group = 2, strides = [2, 1], pads = [1, 0, 0, 1]";
  EXPECT_TRUE(cpu_gives({"DeformConv", window + ", offset_group = 2"},
                        {x, w, random_whole(DType::kFloat32, {2, 24, 3, 5}, 0, 0)},
                        run(Target::kReference, Op{"Conv", window}, {x, w})[0]));
}

TEST(Recurrent, ReversedSequencesStartAtTheirOwnEnds) {
  const Op op{"RNN", R"(hidden_size = 1, direction = "reverse", activations = ["Relu"])"};
  const Tensor one = floats({1, 1, 1}, {1});
  EXPECT_TRUE(cpu_gives(
      op,
      {floats({3, 2, 1}, {1, 10, 2, 20, 4, 40}), one, one, {}, make(DType::kInt32, {2}, {3, 2})},
      floats({3, 1, 2, 1}, {7, 30, 6, 20, 4, 0})));
  EXPECT_TRUE(fails_with(op, {noise({3, 1, 1}), one, one, {}, make(DType::kInt32, {1}, {4})}, "4"));
}

TEST(ChannelsLast, AResidualBlockIsTwoNodesAndATranspose) {
  const Network block(R"(a = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(a)
                         c = Conv(r, point)  s = Add(r, c)  y = Clip(s, low, high))");
  EXPECT_EQ(block.nodes_run(kImage), 3);
  EXPECT_TRUE(block.runs_as_written(
      {kImage, noise({2, 16, 24, 23}), noise({1, 16, 1, 2}), kImage, noise({0, 16, 3, 3})}));
}

TEST(ChannelsLast, AResultOverwritesOnlyAResidualThatNothingElseReads) {
  for (const std::string rest : {"c = Conv<pads = [1, 1, 1, 1]>(a, w)  y = Add(c, a)",
                                 "r = Neg(a)  c = Conv(r, point)  y = Add(c, a)",
                                 "r = Neg(a)  c = Conv(r, point)  s = Add(c, a)  y = Mul(s, a)"})
    EXPECT_TRUE(Network("a = Conv(x, w)  " + rest).runs_as_written({kImage, kImage})) << rest;
}

TEST(ChannelsLast, ConcurrentRunsOfManyShapesShareOneSession) {
  const Network network("a = Conv(x, w, b)  y = Relu(a)");
  const Session shared = network.open(false);
  std::vector<std::jthread> callers;
  for (int64_t caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&, caller] {
      const Session alone = network.open(false);
      for (int64_t step = 0; step < 4; ++step) {
        const Tensor x = noise({1, 16, 16, 16 + 4 * caller + step});
        EXPECT_TRUE(same(shared.run({{"x", x}})[0].tensor(), alone.run({{"x", x}})[0].tensor()));
      }
    });
  }
}

TEST(ChannelsLast, FoldedActivationsKeepNan) {
  Tensor x = kImage.clone();
  x.mutable_values<float>().back() = kNan;
  for (const std::string activation : {"Relu", "LeakyRelu", "HardSwish"})
    EXPECT_TRUE(Network("a = Conv(x, w)  y = " + activation + "(a)").runs_as_written({kImage, x}))
        << activation;
}

TEST(ChannelsLast, AResidualMayBroadcastEitherWay) {
  for (const std::string sum : {"Add(a, small)", "Add(small, a)"})
    EXPECT_TRUE(
        Network("a = Conv(x, w)  mean = GlobalAveragePool(x)  small = Conv(mean, point)  s = " +
                sum + "  y = Relu(s)")
            .runs_as_written({kImage}));
}

TEST(ChannelsLast, AValueWithOtherReadersIsNotFoldedAway) {
  const Network network("a = Conv(x, w)  r = Relu(a)  y = Sub(r, a)");
  EXPECT_EQ(network.nodes_run(kImage), 4);
  EXPECT_TRUE(network.runs_as_written({kImage}));
}

TEST(ChannelsLast, LayoutSurvivesTheOpsBetweenConvolutions) {
  const Network network(R"(
      a = Conv<group = 16, pads = [1, 1, 1, 1]>(x, depthwise)  scaled = Max(gain, a)
      left, right = Split<axis = 1, num_outputs = 2>(scaled)  joined = Concat<axis = -3>(right, left)
      variance = Abs(b)  normal = BatchNormalization(joined, b, b, b, variance)
      local = LRN<size = 5, alpha = 0.5>(normal)
      pooled = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(local)
      scales = Constant<value_floats = [1.0, 1.0, 3.0, 2.0]>()
      large = Resize<mode = "linear">(pooled, "", scales)
      smooth = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(large)
      y = Conv(smooth, w))");
  EXPECT_EQ(network.nodes_run(kImage), 10 + 1);
  EXPECT_TRUE(network.runs_as_written({kImage}));
}

TEST(ChannelsLast, TransposesAroundAConvolutionCancel) {
  const Network network(R"(first = Transpose<perm = [0, 3, 1, 2]>(x)  a = Conv(first, w)
                           last = Transpose<perm = [0, 2, 3, 1]>(a)  y = Softmax(last))");
  EXPECT_EQ(network.nodes_run(kImage), 2);
  EXPECT_TRUE(network.runs_as_written({kImage}));
}

}  // namespace
}  // namespace winnow::test
