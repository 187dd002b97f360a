// What a run keeps alive, and what becomes of the errors of one that nobody waits for.
#include <thread>

#include "tests/support/on_stream.h"

namespace winnow::test {
namespace {

using Lifetimes = OnStream;

constexpr const char* kLookUp = R"(
  g (int64[1] i) => (float[1] y) <float[2] table = {5, 6}> {
    [pick] picked = Gather(table, i)
    y = Neg(picked)
  })";

TEST_F(Lifetimes, ARunHoldsTheOwnersOfItsTensorsUntilItHasFinished) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  for (const bool waits : {true, false}) {
    std::weak_ptr<void> input, output;
    std::optional<PendingRun> run;
    {
      const CudaTensor i = upload(list({1})), y = upload(floats({1}, {0}));
      input = i.owner;
      output = y.owner;
      run =
          session.enqueue({{"i", i}}, {.stream = stream(), .outputs = {{"y", y.data, 4, y.owner}}});
    }
    if (!waits) run.reset();
    EXPECT_FALSE(input.expired() || output.expired());
    if (waits) {
      EXPECT_TRUE(same(run->download()[0], floats({1}, {-6})));
      EXPECT_TRUE(input.expired());
      run.reset();
    } else {
      sync();
      session.memory();
    }
    EXPECT_TRUE(input.expired() && output.expired());
  }
}

TEST_F(Lifetimes, ACapturedGraphKeepsWhatItNeedsPastTheSession) {
  const CudaTensor y = upload(floats({1}, {0}));
  CudaTensor i = upload(list({0}));
  const std::weak_ptr<void> input = i.owner;
  OwnedGraphExec graph;
  {
    const Session session = open_graph(kLookUp, {.device = "cuda"});
    graph = capture(
        [&] { session.enqueue({{"i", i}}, {.stream = stream(), .outputs = {into("y", y)}}); });
    // Other runs must not take the graph's memory.
    EXPECT_TRUE(same(session.run({{"i", list({1})}})[0].tensor(), floats({1}, {-6})));
    session.trim();
  }
  i.owner = nullptr;
  for (const int64_t index : {0, 1}) {
    overwrite(i, list({index}));
    launch(graph);
    EXPECT_TRUE(same(download(y), floats({1}, {-5.0f - index})));
  }
  EXPECT_FALSE(input.expired());
  graph = nullptr;
  sync();
  for (int tries = 0; tries < 2000 && !input.expired(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_TRUE(input.expired());
}

TEST_F(Lifetimes, AnErrorThatNobodyWaitsForIsLoggedAndCounted) {
  std::vector<std::string> warnings;
  const auto log = [&](LogLevel level, std::string_view message) {
    if (level == LogLevel::kWarning) warnings.emplace_back(message);
  };
  {
    const Session session = open_graph(kLookUp, {.device = "cuda", .log = log});
    const auto pick = [&](int64_t index) {
      return session.enqueue({{"i", list({index})}}, {.stream = stream()});
    };
    EXPECT_THROW(pick(7).wait(), InvalidArgument);
    EXPECT_THROW(session.run({{"i", list({7})}}), InvalidArgument);
    EXPECT_EQ(session.unseen_errors(), 0);

    pick(8);
    sync();
    EXPECT_TRUE(same(pick(0).download()[0], floats({1}, {-5})));
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_NE(warnings[0].find("'pick' (Gather): index 8"), std::string::npos) << warnings[0];
    EXPECT_EQ(session.unseen_errors(), 1);
    pick(9);
  }
  ASSERT_EQ(warnings.size(), 2);
  EXPECT_NE(warnings[1].find("index 9"), std::string::npos) << warnings[1];
}

TEST_F(Lifetimes, AGraphsErrorsAreCountedUnlessTheyWereThrown) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  const CudaTensor i = upload(list({7}));
  std::optional<PendingRun> run;
  const OwnedGraphExec graph =
      capture([&] { run = session.enqueue({{"i", i}}, {.stream = stream()}); });
  launch(graph);
  EXPECT_THROW(run->wait(), InvalidArgument);
  launch(graph);
  launch(graph);
  overwrite(i, list({0}));
  launch(graph);
  EXPECT_EQ(session.unseen_errors(), 2);
  EXPECT_TRUE(same(run->download()[0], floats({1}, {-5})));
}

}  // namespace
}  // namespace winnow::test
