// Cached traces, guards and shape programs, as a caller sees them.
#include <fmt/format.h>

#include <future>

#include "tests/support/models.h"

namespace winnow::test {
namespace {

using enum DType;

// A session on the GPU, beside one on the CPU that gives the answers.
class Checked {
 public:
  explicit Checked(const std::string& graph, SessionOptions options = {.device = "cuda"})
      : gpu_(open_graph(graph, options)), cpu_(open_graph(graph, {.device = "cpu"})) {}

  RunStats run(const std::vector<Tensor>& inputs, Tolerance tolerance = {}) const {
    RunStats stats;
    const std::vector<Value> actual = gpu_.run(in_order(inputs), {.stats = &stats});
    const std::vector<Value> expected = cpu_.run(in_order(inputs));
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_EQ(mismatch(actual[i], expected[i], tolerance), std::nullopt) << "output " << i;
    return stats;
  }

  const Session& session() const { return gpu_; }

 private:
  Session gpu_;
  Session cpu_;
};

class Traces : public testing::Test {
  void SetUp() override { WINNOW_REQUIRE_GPU(); }
};

Tensor reals(Extents extents, uint64_t seed = 1) {
  return random_real(kFloat32, std::move(extents), -1, 1, seed);
}

TEST_F(Traces, KeepNothingOfACallersMemory) {
  const Session session = open_graph(R"(
    g (float[4] x, int64[1] start) => (int64[1] y, int64[1, 1] view)
    <int64[1] end = {4}, int64[1] one = {1}> {
      part = Slice(x, start, end)
      best, at = TopK(part, one)
      y = Add(at, start)
      view = Unsqueeze(start, one)
    })",
                                     {.device = "cuda"});
  const Tensor x = floats({4}, {0, 1, 9, 3});
  for (const int64_t start : {0, 0, 1, 1, 0}) {
    Tensor reused = list({start});
    const std::vector<Value> outputs = session.run(in_order({x, reused}));
    reused.mutable_values<int64_t>()[0] = 3;
    EXPECT_TRUE(same(outputs[0].tensor(), list({2})));
    EXPECT_TRUE(same(outputs[1].tensor(), ints({1, 1}, {start})));
    Tensor(outputs[1].tensor()).mutable_values<int64_t>()[0] = 77;
  }
}

TEST_F(Traces, ReplayCpuNodesBetweenSegments) {
  const Checked model(R"(
    g (float[n, 2, 2] x, int64[2] i) => (float[2] y) {
      picked = Gather(x, i)
      areas = Det(picked)
      y = Neg(areas)
    })");
  EXPECT_FALSE(model.run({reals({5, 2, 2}), list({0, 4})}).replayed);
  for (const int64_t n : {5, 5, 9, 9}) {
    const RunStats stats = model.run({reals({n, 2, 2}, n), list({3, 1})});
    EXPECT_TRUE(stats.replayed) << n;
    EXPECT_EQ(std::tuple(stats.gpu_nodes, stats.cpu_nodes, stats.waits), std::tuple(2, 1, 2));
  }
}

TEST_F(Traces, EachBranchIsTracedOnce) {
  const Checked model(R"(
    g (int64[n] x) => (int64[?] y) <int64 zero = {0}> {
      doubled = Add(x, x)
      most = ReduceMax<keepdims = 0>(x)
      positive = Greater(most, zero)
      y = If(positive) <then_branch = t () => (int64[?] a) { a = Neg(doubled) },
                        else_branch = e () => (int64[?] b) { b = Concat<axis = 0>(x, doubled) }>
    })");
  EXPECT_FALSE(model.run({list({1, 2})}).replayed);
  EXPECT_FALSE(model.run({list({-1, -2})}).replayed);
  for (const Tensor& x : {list({3, 4}), list({-3, -4}), list({5, -6, 7}), list({-5, -6, -7})})
    EXPECT_TRUE(model.run({x}).replayed);
}

TEST_F(Traces, ASizeThatIsReadBackIsAParameterToo) {
  const Checked model(R"(
    g (int64[n] lengths) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
      total = ReduceSum<keepdims = 0>(lengths)
      steps = Range(zero, total, one)
      y = Mul(steps, steps)
    })",
                      {.device = "cuda", .tuning = {{"max_host_bytes", 8}}});
  model.run({list({5, 6})});
  for (const int64_t last : {6, 7, 20, 7}) EXPECT_TRUE(model.run({list({5, last})}).replayed);
  model.run({list({0, 0})});
}

TEST_F(Traces, JoinsOfTheSameSelectionsAreKnownToBeEquallyLong) {
  const Checked model(R"(
    g (float[n] x, float[m] y) => (float[?] products) <float zero = {0}> {
      in_x = Greater(x, zero)
      in_y = Greater(y, zero)
      a = Compress(x, in_x)
      b = Compress(y, in_y)
      minus_a = Neg(a)
      joined = Concat<axis = 0>(a, b)
      signed = Concat<axis = 0>(minus_a, b)
      products = Mul(joined, signed)
    })");
  for (const int64_t n : {20, 21, 30})
    EXPECT_EQ(model.run({reals({n}, n), reals({9}, n + 1)}).waits, 1);
}

TEST_F(Traces, TheShapeOfACpuNodesResultIsGuarded) {
  const Checked model(R"(
    g (string[n] words) => (int64[?] y) {
      distinct, first, inverse, counts = Unique(words)
      y = Mul(counts, first)
    })");
  for (const std::vector<std::string>& words :
       {std::vector<std::string>{"a", "b", "a", "c"}, {"a", "a", "b", "b"}, {"d", "c", "b", "a"}})
    model.run({Tensor::of({4}, words)});
}

TEST_F(Traces, AnEarlierNodesErrorWinsOverAReplayedCpuNodes) {
  const Session session = open_graph(R"(
    g (float[2] x, int64[1] i, string[2] words, int64[1] j) => (float[1] y, string[1] word) {
      [early] y = Gather(x, i)
      [late] word = Gather(words, j)
    })",
                                     {.device = "cuda"});
  const auto run = [&](int64_t i, int64_t j) {
    session.run(in_order(
        {floats({2}, {1, 2}), list({i}), Tensor::of<std::string>({2}, {"a", "b"}), list({j})}));
  };
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_TRUE(throws<InvalidArgument>([&] { run(5, 5); }, "early"));
    EXPECT_TRUE(throws<InvalidArgument>([&] { run(0, 5); }, "late"));
    run(0, 0);
  }
}

// Equal layers over a cache that grows, as in a decoder's export.
std::string decoder(int layers) {
  std::string inputs, outputs, nodes;
  for (int i = 0; i < layers; ++i) {
    inputs += fmt::format(", float[b, t, 4] past{}", i);
    outputs += fmt::format(", float[b, ?, 4] cache{}", i);
    nodes += fmt::format(R"(
      cache{0} = Concat<axis = 1>(past{0}, h{0})
      length{0} = Shape<start = 1, end = 2>(cache{0})
      count{0} = Cast<to = 1>(length{0})
      keys{0} = Transpose<perm = [0, 2, 1]>(cache{0})
      scores{0} = MatMul(h{0}, keys{0})
      scaled{0} = Div(scores{0}, count{0})
      shares{0} = Softmax(scaled{0})
      picked{0} = Gather<axis = 1>(cache{0}, at)
      mixed{0} = MatMul(shares{0}, cache{0})
      h{1} = Add(mixed{0}, picked{0}))",
                         i, i + 1);
  }
  return fmt::format("g (float[b, 1, 4] h0, int64[1] at{}) => (float[b, 1, 4] h{}{}) {{ {} }}",
                     inputs, layers, outputs, nodes);
}

std::vector<Tensor> decoder_inputs(int64_t batch, const Extents& lengths, int64_t at = 0) {
  std::vector<Tensor> inputs = {reals({batch, 1, 4}), list({at})};
  for (const int64_t length : lengths) inputs.push_back(reals({batch, length, 4}, inputs.size()));
  return inputs;
}

constexpr Tolerance kSums{1e-5, 1e-6};

TEST_F(Traces, NewLengthsAreNotTraced) {
  const Checked model(decoder(3));
  model.run(decoder_inputs(2, {8, 8, 8}), kSums);
  for (const auto& [batch, length] : {std::pair(2, 9), {2, 10}, {3, 10}, {5, 12}, {2, 8}})
    EXPECT_TRUE(model.run(decoder_inputs(batch, {length, length, length}), kSums).replayed)
        << batch << " x " << length;
}

TEST_F(Traces, LengthsThatWereEqualByChanceMayPart) {
  const Checked model(decoder(3));
  model.run(decoder_inputs(2, {8, 8, 8}), kSums);
  EXPECT_TRUE(model.run(decoder_inputs(2, {9, 8, 11}), kSums).replayed);
  EXPECT_TRUE(model.run(decoder_inputs(2, {8, 11, 11}), kSums).replayed);
}

TEST_F(Traces, ANewLengthGivesTheBitsOfAFreshSession) {
  const Session seasoned = open_graph(decoder(2), {.device = "cuda", .pool = GpuPool()});
  const GpuPool pool;
  for (const int64_t length : {8, 9, 0, 1, 2, 31, 32, 33, 300, 5}) {
    const auto inputs = in_order(decoder_inputs(2, {length, length}));
    const Session fresh = open_graph(decoder(2), {.device = "cuda", .pool = pool});
    EXPECT_TRUE(same(seasoned.run(inputs)[0].tensor(), fresh.run(inputs)[0].tensor())) << length;
  }
}

TEST_F(Traces, ALayerIsBlamedForItsOwnFaultAtANewLength) {
  const Checked model(decoder(3));
  model.run(decoder_inputs(2, {8, 8, 8}), kSums);
  const Session cpu = open_graph(decoder(3), {.device = "cpu"});
  for (const Extents& lengths : {Extents{9, 9, 9}, {12, 9, 9}, {12, 12, 9}}) {
    const auto inputs = in_order(decoder_inputs(2, lengths, 11));
    std::string expected;
    try {
      cpu.run(inputs);
    } catch (const InvalidArgument& error) {
      expected = error.what();
    }
    ASSERT_NE(expected, "");
    EXPECT_TRUE(throws<InvalidArgument>([&] { model.session().run(inputs); }, expected));
  }
}

TEST_F(Traces, ANewKIsNotTraced) {
  const Checked model(
      "g (float[n] x, int64[1] k) => (float[?] y, int64[?] at) { y, at = TopK(x, k) }");
  model.run({reals({100}), list({5})});
  for (const int64_t k : {6, 9, 5}) EXPECT_TRUE(model.run({reals({100}, k), list({k})}).replayed);
  EXPECT_THROW(model.run({reals({100}), list({101})}), InvalidArgument);
}

TEST_F(Traces, ThreadsShareThemWhileLengthsAndBranchesChange) {
  const Checked model(R"(
    g (int64[n] x) => (int64[?] y) <int64 zero = {0}> {
      sum = ReduceSum<keepdims = 0>(x)
      positive = Greater(sum, zero)
      y = If(positive) <then_branch = t () => (int64[?] a) { a = Neg(x) },
                        else_branch = e () => (int64[?] b) { b = Concat<axis = 0>(x, x) }>
    })");
  std::vector<std::future<void>> threads;
  for (int thread = 0; thread < 4; ++thread)
    threads.push_back(std::async(std::launch::async, [&, thread] {
      for (int run = 0; run < 60; ++run)
        model.run({random_whole(kInt64, {run % 23}, -9, 9, 100 * thread + run)});
    }));
  for (std::future<void>& thread : threads) thread.get();
}

TEST_F(Traces, WhatTheyKeepLeavesRoomUnderTheHostLimit) {
  // Each length folds to 12 KB, and the limit would take 40 of those.
  const Checked model(R"(
    g (int64[n] x) => (int64[n] y) <int64 zero = {0}, int64 one = {1}> {
      n = Size(x)
      steps = Range(zero, n, one)
      y = Add(x, steps)
    })",
                      {.device = "cuda", .limits = {.host_bytes = 500'000}});
  for (int64_t n = 1500; n < 1600; ++n) model.run({random_whole(kInt64, {n}, 0, 9)});
}

}  // namespace
}  // namespace winnow::test
