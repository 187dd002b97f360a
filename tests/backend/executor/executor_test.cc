// Placement, waits, control flow, cached plans, and what a failed run leaves behind.
#include "tests/support/models.h"

namespace winnow::test {
namespace {

Tensor flag(bool value) { return Tensor::of<bool>({}, {value}); }

RunStats stats_of(const Session& session, const std::vector<Tensor>& inputs) {
  RunStats stats;
  session.run(in_order(inputs), {.stats = &stats});
  return stats;
}

const PlannedNode& node_with(const Plan& plan, const std::string& op) {
  return *std::find_if(plan.nodes.begin(), plan.nodes.end(),
                       [&](const PlannedNode& node) { return node.op == op; });
}

constexpr const char* kLookUp = R"(
  g (float[n] x, int64[m] i) => (float[m] y) { [pick] picked = Gather(x, i)  y = Neg(picked) })";

// The size goes through Shape and arithmetic, into Range, Slice, Expand, Pad and Reshape.
constexpr const char* kPadSurvivors = R"(
  g (float[n] x) => (float[?] padded, int64[?] ranks, float[?, 2] pairs, int64 kept)
  <float zero = {0}, int64[1] first = {0}, int64[1] six = {6}, int64[1] two = {2},
   int64 from = {0}, int64 one = {1}, int64[2] column = {-1, 1}> {
    mask = Greater(x, zero)
    survivors = Compress(x, mask)
    count = Shape(survivors)
    limited = Min(count, six)
    best = Slice(survivors, first, limited)
    missing = Sub(six, limited)
    pads = Concat<axis = 0>(first, missing)
    padded = Pad(best, pads)
    kept = Squeeze(limited)
    ranks = Range(from, kept, one)
    tall = Reshape(best, column)
    wide = Concat<axis = 0>(limited, two)
    pairs = Expand(tall, wide)
  })";

TEST(Executor, SizesStayOnTheDeviceThroughShapeArithmetic) {
  const Text text{model_of(kPadSurvivors)};
  EXPECT_EQ(launches_of(text, {random_real(DType::kFloat32, {9}, -1, 1)}).waits, 1);
  for (const double low : {-9.0, -1.0, 0.5})  // None, some and all survive.
    EXPECT_TRUE(devices_agree(text, {random_real(DType::kFloat32, {9}, low, low + 2)})) << low;
}

TEST(Executor, ACountBroadcastsAgainstItsShiftedCopyWithNoWait) {
  const Text text{model_of(R"(
    g (float[n] x) => (float[?] gaps)
    <float zero = {0}, float[1] start = {0}, int64[1] first = {0}, int64[1] last = {-1}> {
      mask = Greater(x, zero)
      kept = Compress(x, mask)
      all_but_last = Slice(kept, first, last)
      previous = Concat<axis = 0>(start, all_but_last)
      gaps = Sub(kept, previous)
    })")};
  EXPECT_EQ(launches_of(text, {floats({3}, {1, 2, 4})}).waits, 1);
  for (const Tensor& x : {floats({3}, {-1, -1, -1}), floats({3}, {-1, 2, -1}),
                          floats({3}, {1, -1, 4}), floats({3}, {1, 2, 4})})
    EXPECT_TRUE(devices_agree(text, {x}));
}

TEST(Executor, ASizeWithNoBoundIsReadBackAndThePlanNamesTheNode) {
  const std::string graph = R"(
    g (int64[n] lengths) => (float[?] y) {
      total = ReduceSum(lengths)
      [filler] y = ConstantOfShape(total)
    })";
  const Plan plan = open_graph(graph, {.device = "cpu"}).plan(in_order({list({2, 3})}), "cuda");
  ASSERT_EQ(plan.segments.size(), 2);
  EXPECT_EQ(plan.segments[0].wait_node, "filler");
  EXPECT_FALSE(plan.replayable);
  EXPECT_TRUE(devices_agree(Text{model_of(graph)}, {list({2, 3})}));
}

TEST(Executor, ACapacityPastTheBudgetIsReadBack) {
  const Text text{model_of(kPadSurvivors), {{"max_capacity_bytes", 16}}};
  const Tensor x = random_real(DType::kFloat32, {9}, -1, 1);
  EXPECT_GT(launches_of(text, {x}).waits, 1);
  EXPECT_TRUE(devices_agree(text, {x}));
}

TEST(Executor, OnlyTheActualBytesOfALargeCapacityComeBack) {
  const Text text{model_of(kPadSurvivors), {{"max_packed_download_bytes", 0}}};
  EXPECT_TRUE(devices_agree(text, {random_real(DType::kFloat32, {9}, -1, 1)}));
}

TEST(Executor, ANodeWithNoCudaKernelRunsOnTheCpuBetweenTwoRegions) {
  const std::string graph = R"(
    g (float[2, 2] x) => (float y) { a = Neg(x)  b = Det(a)  y = Abs(b) })";
  const Tensor x = floats({2, 2}, {1, 2, 3, 4});
  const Plan plan = open_graph(graph, {.device = "cpu"}).plan(in_order({x}), "cuda");
  EXPECT_EQ(node_with(plan, "Det").place, Place::kCpu);
  EXPECT_NE(node_with(plan, "Det").reason.find("no CUDA kernel"), std::string::npos);
  EXPECT_NE(node_with(plan, "Neg").region, node_with(plan, "Abs").region);
  EXPECT_TRUE(devices_agree(Text{model_of(graph)}, {x}));
}

TEST(Executor, AutoKeepsSmallRegionsOnTheCpu) {
  WINNOW_REQUIRE_GPU();
  const Session session = open_graph(kLookUp, {.tuning = {{"auto_min_elements", 100}}});
  EXPECT_EQ(stats_of(session, {random_bits(DType::kFloat32, {99}), list({1})}).gpu_nodes, 0);
  EXPECT_EQ(stats_of(session, {random_bits(DType::kFloat32, {100}), list({1})}).gpu_nodes, 2);
}

TEST(Executor, AShapeThatReturnsIsReplayedAsAGraphWithItsNewValues) {
  WINNOW_REQUIRE_GPU();
  for (const bool graphs : {true, false}) {
    const Session session = open_graph(R"(
      g (float[n] x, int64[m] i) => (float[m] y) { a = Gather(x, i)  b = Abs(a)  y = Neg(b) })",
                                       {.device = "cuda", .fusion = false, .cuda_graphs = graphs});
    for (int64_t run = 0; run < 4; ++run) {
      RunStats stats;
      const auto outputs =
          session.run(in_order({floats({4}, {1, 2, 3, 4}), list({run})}), {.stats = &stats});
      EXPECT_TRUE(same(outputs[0].tensor(), floats({1}, {-1.0f - run})));
      EXPECT_EQ(stats.replayed, run > 0);
      EXPECT_EQ(stats.cuda_graph, graphs && run > 1);
    }
  }
}

TEST(Executor, ANewShapeOnEveryRunCapturesNothingAndDoesNotGrow) {
  WINNOW_REQUIRE_GPU();
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  int64_t settled = 0;
  for (int64_t length = 300; length > 0; --length) {
    EXPECT_FALSE(stats_of(session, {random_bits(DType::kFloat32, {length}), list({0})}).cuda_graph);
    if (settled == 0) settled = session.memory().device.used_bytes;
  }
  EXPECT_EQ(session.memory().device.peak_bytes, settled);
}

TEST(Executor, AValueThatTheHostNeedsIsPartOfThePlansKey) {
  for (const std::string& device : devices()) {
    const Session session = open_graph(
        "g (float[4] x, int64[1] from, int64[1] to) => (float[?] y) {"
        "  s = Slice(x, from, to)  y = Neg(s) }",
        {.device = device});
    for (const int64_t from : {0, 2, 0, 2, 0, 2})
      EXPECT_TRUE(
          same(session.run(in_order({floats({4}, {1, 2, 3, 4}), list({from}), list({from + 1})}))[0]
                   .tensor(),
               floats({1}, {-1.0f - from})));
  }
}

TEST(Executor, ABadIndexNamesItsNodeAndLeavesTheSessionUsable) {
  for (const std::string& device : devices()) {
    const Session session = open_graph(kLookUp, {.device = device});
    const Tensor x = floats({2}, {5, 6});
    for (int repeat = 0; repeat < 3; ++repeat) {
      try {
        session.run(in_order({x, list({0, 7, -9})}));
        ADD_FAILURE() << device << " gives no error";
      } catch (const InvalidArgument& error) {
        EXPECT_EQ(error.node(), "pick");
        EXPECT_EQ(error.op(), "Gather");
        EXPECT_EQ(error.value(), 7);
      }
      EXPECT_TRUE(same(session.run(in_order({x, list({0, 1, -1})}))[0].tensor(),
                       floats({3}, {-5, -6, -6})));
    }
  }
}

TEST(Executor, TheFirstNodesErrorWinsOnEveryDevice) {
  const std::string graph = R"(
    g (float[2] x, int64[1] i, int64[1] shape) => (float[?] y) {
      [early] a = Gather(x, i)
      [late] y = Reshape(a, shape)
    })";
  for (const std::string& device : devices())
    EXPECT_TRUE(throws<InvalidArgument>(
        [&] {
          open_graph(graph, {.device = device})
              .run(in_order({floats({2}, {1, 2}), list({5}), list({3})}));
        },
        "early"));
}

TEST(Executor, AnOutputNeverSharesMemoryWithAnInputOrAWeight) {
  const Session session = open_graph(
      "g (float[1] x) => (float[1] a, float[1] b) <float[1] w = {2}> {"
      "  a = Identity(x)  b = Identity(w) }",
      {.device = "cpu"});
  const Tensor x = floats({1}, {1});
  for (const Value& output : session.run(in_order({x})))
    Tensor(output.tensor()).mutable_values<float>()[0] = 9;
  EXPECT_TRUE(same(x, floats({1}, {1})));
  EXPECT_TRUE(same(session.run(in_order({x}))[1].tensor(), floats({1}, {2})));
}

TEST(Executor, AnInputThatOnlyTheRequestOwnsIsNotOverwritten) {
  for (const char* nodes : {"y = Neg(x)", "view = Identity(x)  y = Neg(view)"}) {
    const Session session = open_graph(
        std::string("g (float[2] x) => (float[2] y) {") + nodes + "}", {.device = "cpu"});
    const std::vector<NamedValue> request = in_order({floats({2}, {1, 2})});
    ASSERT_EQ(request[0].value.tensor().owner().use_count(), 1);
    EXPECT_TRUE(same(session.run(request)[0].tensor(), floats({2}, {-1, -2})));
    EXPECT_TRUE(same(request[0].value.tensor(), floats({2}, {1, 2})));
  }
}

TEST(Executor, MemoryLimitsRefuseARunAndLeaveTheSessionUsable) {
  for (const std::string& device : devices()) {
    const Session session =
        open_graph("g (float[1] x, int64[1] n) => (float[?] y) { y = Expand(x, n) }",
                   {.device = device, .limits = {.host_bytes = 1 << 20, .device_bytes = 1 << 20}});
    EXPECT_THROW(session.run(in_order({floats({1}, {1}), list({1 << 20})})), LimitExceeded);
    EXPECT_EQ(session.run(in_order({floats({1}, {1}), list({3})}))[0].tensor().size(), 3);
  }
}

TEST(ControlFlow, AConditionKnownFromShapesCostsNoWait) {
  const auto branching_on = [](const std::string& number) {
    return Text{model_of(R"(
      g (int64[n] x) => (int64[n] y) <int64 two = {2}> {
        number = )" + number +
                         R"(
        many = Greater(number, two)
        y = If(many) <then_branch = t () => (int64[n] a) { a = Neg(x) },
                      else_branch = e () => (int64[n] b) { b = Add(x, x) }>
      })")};
  };
  const Text on_size = branching_on("Size(x)"), on_data = branching_on("ReduceMax<keepdims=0>(x)");
  EXPECT_EQ(launches_of(on_size, {list({1, 2, 3})}).waits, 1);
  EXPECT_EQ(launches_of(on_data, {list({1, 2, 3})}).waits, 2);
  for (const Text& text : {on_size, on_data})
    for (const Tensor& x : {list({1, 2, 3}), list({1})}) EXPECT_TRUE(devices_agree(text, {x}));
}

constexpr const char* kDoubling = R"(
  g (int64 trips, bool go, int64[2] x, int64 limit) => (int64[2] y, int64[?, 2] history) {
    y, history = Loop(trips, go, x) <body = b (int64 i, bool c, int64[2] v) =>
        (bool more, int64[2] next, int64[2] seen) {
      next = Add(v, v)
      seen = Add(v, i)
      largest = ReduceMax<keepdims = 0>(next)
      more = Less(largest, limit)
    }>
  })";

TEST(ControlFlow, ALoopStopsAtItsTripCountOrItsCondition) {
  for (const std::string& device : devices()) {
    const Session session = open_graph(kDoubling, {.device = device});
    const auto history = [&](int64_t trips, bool go, int64_t limit) {
      return session.run(in_order({scalar(trips), flag(go), list({1, 3}), scalar(limit)}))[1]
          .tensor();
    };
    EXPECT_TRUE(same(history(2, true, 100), ints({2, 2}, {1, 3, 3, 7})));
    EXPECT_TRUE(same(history(9, true, 20), ints({3, 2}, {1, 3, 3, 7, 6, 14})));
    EXPECT_TRUE(same(history(9, false, 20), ints({0, 2}, {})));
  }
}

TEST(ControlFlow, TripsAreStackedOnTheDevice) {
  const Text text{model_of(R"(
    g (float[n] x, int64 trips) => (float[?] last, float[?, ?] steps, float[?, ?] survivors)
    <float zero = {0}> {
      mask = Greater(x, zero)
      kept = Compress(x, mask)
      last, steps, survivors = Loop(trips, , x) <
        body = body (int64 i, bool go, float[n] sum) => (bool on, float[n] next, float[n] seen,
                                                         float[?] scaled) {
          on = Identity(go)
          next = Add(sum, x)
          seen = Identity(sum)
          factor = Cast<to = 1>(i)
          scaled = Mul(kept, factor)
        }>
    })")};
  const Tensor x = floats({3}, {1, -2, 3});
  for (const int64_t trips : {1, 3, 40}) {
    const Tensor count = Tensor::of<int64_t>({}, {trips});
    EXPECT_EQ(launches_of(text, {x, count}).waits, 1) << trips;
    EXPECT_TRUE(devices_agree(text, {x, count})) << trips;
    EXPECT_TRUE(devices_agree(text, {floats({2}, {-1, -1}), count})) << trips;
  }
}

TEST(ControlFlow, ADeadlineOrAFlagStopsAnEndlessLoop) {
  const auto endless =
      in_order({scalar(std::numeric_limits<int64_t>::max()), flag(true), list({0, 0}), scalar(1)});
  for (const std::string& device : devices()) {
    const Session session = open_graph(kDoubling, {.device = device});
    const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
    EXPECT_THROW(session.run(endless, {.deadline = soon}), Cancelled);
    const std::atomic<bool> cancelled = true;
    EXPECT_THROW(session.run(endless, {.cancel = &cancelled}), Cancelled);
    EXPECT_TRUE(
        same(session.run(in_order({scalar(1), flag(true), list({1, 3}), scalar(9)}))[0].tensor(),
             list({2, 6})));
  }
}

}  // namespace
}  // namespace winnow::test
