// What a run asks of CUDA: launches, graphs, copies, allocations and waits.
#include <cstring>

#include "tests/gpusim/conditions.h"
#include "tests/support/on_stream.h"

namespace winnow::test {
namespace {

using enum DType;

class Calls : public OnStream {
 protected:
  void SetUp() override {
    if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts calls";
    OnStream::SetUp();
  }

  static gpusim::Counters counted(const std::function<void()>& work) {
    gpusim::reset_counters();
    work();
    return gpusim::read_counters();
  }

  // With every input and output on the device, in warm runs and in a graph of the caller's.
  void expect_only_kernels(const std::string& graph, const std::vector<Tensor>& inputs,
                           uint64_t launches, uint64_t captured_launches) {
    const Session session = open_graph(graph, {.device = "cuda"});
    const std::vector<Value> expected = open_graph(graph, {.device = "cpu"}).run(in_order(inputs));
    std::vector<Feed> feeds;
    for (const Tensor& input : inputs) feeds.push_back({"", upload(input)});
    EnqueueOptions options{.stream = stream()};
    for (const PortInfo& port : session.outputs()) {
      const CudaTensor room = upload(random_bits(kInt64, {1000}));
      options.outputs.push_back({port.name, room.data, 8000, room.owner});
    }
    std::optional<PendingRun> run;
    const auto enqueue = [&] { run = session.enqueue(feeds, options); };
    const auto check = [&](const gpusim::Counters& counters, uint64_t kernels) {
      EXPECT_EQ(counters.launches, kernels);
      EXPECT_EQ(counters.h2d_bytes + counters.d2h_bytes + counters.device_copies, 0);
      EXPECT_EQ(counters.device_allocations + counters.pinned_allocations, 0);
      const std::vector<Tensor> outputs = run->download();
      for (std::size_t i = 0; i < outputs.size(); ++i)
        EXPECT_TRUE(same(outputs[i], expected[i].tensor()));
    };
    for (int round = 0; round < 5; ++round) {
      run.reset();
      sync();
      const gpusim::Counters counters = counted(enqueue);
      if (round < 2) continue;
      check(counters, launches);
      EXPECT_EQ(counters.host_syncs, 0);
      EXPECT_EQ(counters.graph_launches, launches > 2);
    }
    const OwnedGraphExec captured = capture(enqueue);
    for (int round = 0; round < 2; ++round)
      check(counted([&] { launch(captured); }), captured_launches);
  }
};

TEST_F(Calls, AWarmTopKIsOneLaunch) {
  const std::string graph =
      "g (float[r, n] x) => (y, at) <int64[1] k = {10}> { y, at = TopK(x, k) }";
  expect_only_kernels(graph, {random_real(kFloat32, {4, 200}, -1, 1)}, 1, 1);
  expect_only_kernels(graph, {random_real(kFloat32, {1, 50'000}, -1, 1)}, 1,
                      1);  // Over several blocks.
}

TEST_F(Calls, AWarmNmsIsOneLaunch) {
  expect_only_kernels(
      R"(
    g (float[1, n, 4] boxes, float[1, 1, n] scores) => (y) <int64 most = {100}, float overlap = {0.5}> {
      y = NonMaxSuppression(boxes, scores, most, overlap)
    })",
      {random_real(kFloat32, {1, 300, 4}, 0, 1), random_real(kFloat32, {1, 1, 300}, 0, 1, 2)}, 1,
      1);
}

// A graph of the caller's has one more, which clears the last launch's fault.
TEST_F(Calls, AWarmGatherIsOneLaunch) {
  expect_only_kernels("g (float[n, 8] x, int64[m] i) => (y) { y = Gather(x, i) }",
                      {random_bits(kFloat32, {50, 8}), random_whole(kInt64, {20}, 0, 49)}, 1, 2);
}

TEST_F(Calls, FoldedConstantsAreUploadedOnlyWhileWarming) {
  expect_only_kernels(R"(
    g (int64[n] x) => (y) <int64 zero = {0}, int64 one = {1}> {
      n = Size(x)
      steps = Range(zero, n, one)
      y = Add(x, steps)
    })",
                      {random_whole(kInt64, {30}, 0, 9)}, 1, 1);
}

constexpr const char* kAroundAProduct = R"(
  g (float[2, 2] x, float[2, 2] w) => (float[2, 2] y) { a = Neg(x)  b = MatMul(a, w)  y = Abs(b) })";

TEST_F(Calls, AProductOfACallersTensorIsInTheGraphWhereverThatLies) {
  const Session session = open_graph(kAroundAProduct, {.device = "cuda"});
  const CudaTensor x = upload(floats({2, 2}, {1, 2, 3, 4}));
  std::vector<CudaTensor> weights = {upload(floats({2, 2}, {1, 0, 0, 1}))};
  for (int round = 0; round < 8; ++round) {
    const float factor = round < 5 ? 1 : round;
    if (round >= 5) weights.push_back(upload(floats({2, 2}, {factor, 0, 0, factor})));
    std::vector<Tensor> outputs;
    const gpusim::Counters counters = counted([&] {
      outputs = session.enqueue({{"x", x}, {"w", weights.back()}}, {.stream = stream()}).download();
    });
    EXPECT_TRUE(same(outputs[0], floats({2, 2}, {factor, 2 * factor, 3 * factor, 4 * factor})));
    // Once its operand has moved, the call is made between two graphs rather than captured again.
    EXPECT_EQ(counters.graph_launches, round < 2 ? 0 : round < 5 ? 1 : 2) << round;
  }
}

TEST_F(Calls, ADeviceWideWaitCannotFailARun) {
  const auto inputs = in_order({floats({2, 2}, {1, 2, 3, 4}), floats({2, 2}, {0, 1, 1, 0})});
  const auto run_until_warm = [&](const std::string& graph, const Tensor& expected) {
    const Session session = open_graph(graph, {.device = "cuda", .fusion = false});
    gpusim::break_capture(1);
    RunStats stats;
    for (int round = 0; round < 4; ++round)
      EXPECT_TRUE(same(session.run(inputs, {.stats = &stats})[0].tensor(), expected));
    EXPECT_TRUE(stats.cuda_graph);
  };
  run_until_warm(kAroundAProduct, floats({2, 2}, {2, 1, 4, 3}));

  // Kernels alone are never captured, so the planted failure is still to come.
  run_until_warm(
      "g (float[2, 2] x, float[2, 2] w) => (y) { a = Neg(x)  b = Add(a, w)  y = Abs(b) }",
      floats({2, 2}, {1, 1, 2, 4}));
  EXPECT_THROW(capture([] {}), DeviceError);
}

TEST_F(Calls, RunAndWaitAreSafeDuringAnotherCapture) {
  const Session session = open_graph(kAroundAProduct, {.device = "cuda"});
  const Tensor x = floats({2, 2}, {1, 2, 3, 4}), w = floats({2, 2}, {0, 1, 1, 0});
  const OwnedStream other = make_stream();
  capture([&] {
    for (int round = 0; round < 4; ++round) {
      EXPECT_TRUE(same(session.run(in_order({x, w}))[0].tensor(), floats({2, 2}, {2, 1, 4, 3})));
      const PendingRun run = session.enqueue({{"x", x}, {"w", w}}, {.stream = other.get()});
      run.ready();
      EXPECT_TRUE(same(run.download()[0], floats({2, 2}, {2, 1, 4, 3})));
    }
  });
}

constexpr const char* kNegation = "g (int32[n] x) => (int32[n] y) { y = Neg(x) }";

TEST_F(Calls, LargeTransfersGoInPieces) {
  const Session session =
      open_graph(kNegation, {.device = "cuda", .tuning = {{"staging_piece_bytes", 4096}}});
  const Session cpu = open_graph(kNegation, {.device = "cpu"});
  for (const int64_t n : {100, 5000, 20'001, 16'384, 20'001}) {
    const auto inputs = in_order({random_whole(kInt32, {n}, -99, 99, n)});
    const gpusim::Counters counters = counted([&] {
      EXPECT_TRUE(same(session.run(inputs)[0].tensor(), cpu.run(inputs)[0].tensor())) << n;
    });
    // The host takes each piece as it arrives.
    EXPECT_EQ(counters.host_syncs > 8, n >= 16'384) << n;
  }
}

TEST_F(Calls, APinnedInputIsNotStaged) {
  constexpr int64_t kLength = 300'000;
  void* pinned = nullptr;
  check_cuda(cudaMallocHost(&pinned, 4 * kLength), "pinning");
  Tensor x(kInt32, {kLength}, pinned, {pinned, CudaDeleter<cudaFreeHost>{}});
  std::memset(pinned, 0, x.bytes());
  x.mutable_values<int32_t>().back() = 7;
  const Session session = open_graph(
      "g (int32[n] x, int64[1] i) => (int32[1] y) { y = Gather(x, i) }", {.device = "cuda"});
  const auto staging_after = [&](const Tensor& input) {
    EXPECT_TRUE(
        same(session.run(in_order({input, list({-1})}))[0].tensor(), make(kInt32, {1}, {7})));
    return session.memory().host_used_bytes;
  };
  EXPECT_LT(staging_after(x), x.bytes() / 10);
  EXPECT_GE(staging_after(x.clone()), x.bytes());  // Staging memory counts against the limit.
}

TEST_F(Calls, GrowingTheStagingMemoryFreesNone) {
  const Session session = open_graph(kNegation, {.device = "cuda"});
  session.enqueue({{"x", random_bits(kInt32, {100})}}, {.stream = stream(), .strict = true}).wait();
  const uint64_t before = gpusim::read_counters().live_pinned_bytes;
  session.enqueue({{"x", random_bits(kInt32, {4096})}}, {.stream = stream(), .strict = true})
      .wait();
  EXPECT_EQ(gpusim::read_counters().live_pinned_bytes, before + 4 * 4096);
}

}  // namespace
}  // namespace winnow::test
