// Runs on the caller's stream, state that stays on the GPU, and custom ops.
#include <cstring>

#include "tests/support/on_stream.h"

namespace winnow::test {
namespace {

using Enqueue = OnStream;

constexpr const char* kLookUp = R"(
  g (float[n] x, int64[m] i) => (float[m] y) { [pick] picked = Gather(x, i)  y = Neg(picked) })";

TEST_F(Enqueue, OneKernelIsLaunchedDirectlyAtEachNewAddress) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  std::vector<CudaTensor> kept;
  for (int run = 0; run < 5; ++run) {
    const CudaTensor x = kept.emplace_back(upload(floats({2}, {1, 2.0f + run})));
    const CudaTensor y = kept.emplace_back(upload(floats({1}, {0})));
    RunStats stats;
    session
        .enqueue({{"x", x}, {"i", list({1})}},
                 {.stream = stream(), .outputs = {into("y", y)}, .run = {.stats = &stats}})
        .wait();
    EXPECT_TRUE(same(download(y), floats({1}, {-2.0f - run})));
    EXPECT_EQ(stats.waits, 0);
    EXPECT_EQ(stats.launches, 1);
    EXPECT_FALSE(stats.cuda_graph);
  }
}

TEST_F(Enqueue, RunsInFlightKeepTheirOwnResultsAndErrors) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  const CudaTensor x = upload(floats({2}, {1, 2}));
  std::vector<PendingRun> runs;
  for (const int64_t index : {0, 5, 1})
    runs.push_back(session.enqueue({{"x", x}, {"i", list({index})}}, {.stream = stream()}));
  EXPECT_TRUE(same(runs[2].download()[0], floats({1}, {-2})));
  EXPECT_TRUE(runs[1].ready());
  EXPECT_TRUE(throws<InvalidArgument>([&] { runs[1].wait(); }, "pick"));
  EXPECT_TRUE(same(runs[0].download()[0], floats({1}, {-1})));
}

TEST_F(Enqueue, ARunThatNobodyWaitsForDoesNotCutTheNextOneShort) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  session.enqueue({{"x", floats({2}, {1, 2})}, {"i", list({0})}}, {.stream = stream()});
  check_cuda(cudaStreamSynchronize(stream()), "waiting");
  const auto outputs = session.run({{"x", floats({2}, {3, 4})}, {"i", list({1})}});
  EXPECT_TRUE(same(outputs[0].tensor(), floats({1}, {-4})));
}

TEST_F(Enqueue, ADataDependentOutputComesWithItsSizeOnTheDevice) {
  const Session session =
      open_graph("g (float[n] x) => (int64[1, ?] y) { y = NonZero(x) }", {.device = "cuda"});
  const PendingRun run =
      session.enqueue({{"x", floats({4}, {0, 7, 0, 8})}}, {.stream = stream(), .strict = true});
  const CudaOutput& output = run.outputs()[0];
  EXPECT_EQ(output.tensor.extents, (Extents{1, 4}));
  EXPECT_TRUE(same(download({DType::kInt64, {2}, const_cast<int64_t*>(output.actual_extents)}),
                   list({1, 2})));
  EXPECT_TRUE(same(download(run.wait()[0]), ints({1, 2}, {1, 3})));
}

TEST_F(Enqueue, WorkOnTheStreamMayReadASizeAfterTheRunIsDropped) {
  const Session session =
      open_graph("g (float[n] x) => (int64[1, ?] y) { y = NonZero(x) }", {.device = "cuda"});
  const CudaTensor size = upload(list({0, 0}));
  {
    const PendingRun run = session.enqueue({{"x", floats({2}, {0, 7})}}, {.stream = stream()});
    run.wait();
    check_cuda(cudaMemcpyAsync(size.data, run.outputs()[0].actual_extents, 2 * sizeof(int64_t),
                               cudaMemcpyDeviceToDevice, stream()),
               "copying");
  }
  const OwnedStream other = make_stream();
  session.enqueue({{"x", floats({2}, {7, 8})}}, {.stream = other.get()}).wait();
  EXPECT_TRUE(same(download(size), list({1, 1})));
}

TEST_F(Enqueue, LeavesTheCallersDeviceCurrent) {
  if (gpu_count() < 2) GTEST_SKIP() << "it takes two GPUs";
  {
    const Session session = open_graph(kLookUp, {.device = "cuda:1"});
    const Tensor x = floats({2}, {1, 2}), y = floats({1}, {-2});
    EXPECT_TRUE(same(session.run(in_order({x, list({1})}))[0].tensor(), y));
    EXPECT_TRUE(same(session.enqueue({{"x", x}, {"i", list({1})}}).download()[0], y));
  }
  int current = -1;
  check_cuda(cudaGetDevice(&current), "asking for the current device");
  EXPECT_EQ(current, 0);
}

TEST_F(Enqueue, ACancelledRunEnqueuesNothing) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  const CudaTensor y = upload(floats({1}, {9}));
  std::atomic<bool> cancel = false;
  const auto pick = [&](int64_t index) {
    session.enqueue({{"x", floats({2}, {1, 2})}, {"i", list({index})}},
                    {.stream = stream(), .outputs = {into("y", y)}, .run = {.cancel = &cancel}});
  };
  pick(0);
  cancel = true;
  EXPECT_THROW(pick(1), Cancelled);
  EXPECT_TRUE(same(download(y), floats({1}, {-1})));
}

TEST_F(Enqueue, WorksOnACapturingStream) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  const CudaTensor x = upload(floats({2}, {1, 2})), i = upload(list({0}));
  std::optional<PendingRun> run;
  const OwnedGraphExec graph =
      capture([&] { run = session.enqueue({{"x", x}, {"i", i}}, {.stream = stream()}); });

  const auto launch_with = [&](int64_t index) {
    overwrite(i, list({index}));
    launch(graph);
    return run->download()[0];
  };
  EXPECT_TRUE(same(launch_with(0), floats({1}, {-1})));
  EXPECT_TRUE(throws<InvalidArgument>([&] { launch_with(2); }, "pick"));
  EXPECT_TRUE(same(launch_with(1), floats({1}, {-2})));
}

TEST_F(Enqueue, StrictRefusesAPlanThatWouldBlockAndNamesTheNode) {
  const Session session = open_graph(
      "g (float[2, 2] x) => (float y) { a = Neg(x)  [slow] y = Det(a) }", {.device = "cuda"});
  const std::vector<Feed> feeds = {{"x", upload(floats({2, 2}, {2, 0, 0, 3}))}};
  EXPECT_TRUE(throws<InvalidArgument>(
      [&] { session.enqueue(feeds, {.stream = stream(), .strict = true}); }, "slow"));
  EXPECT_TRUE(same(session.enqueue(feeds, {.stream = stream()}).download()[0], floats({}, {6})));
}

TEST_F(Enqueue, RefusesBuffersAndOutputsThatCannotServe) {
  const Session session = open_graph(kLookUp, {.device = "cuda"});
  const CudaTensor x = upload(floats({4}, {1, 2, 3, 4})), small = upload(floats({1}, {0}));
  const auto refuses = [&](const OutputBuffer& buffer, const char* part) {
    return throws<InvalidArgument>(
        [&] {
          session.enqueue({{"x", x}, {"i", list({0, 1})}},
                          {.stream = stream(), .outputs = {buffer}});
        },
        part);
  };
  EXPECT_TRUE(refuses(into("y", small), "needs 8 bytes"));
  EXPECT_TRUE(refuses(into("z", small), "no output 'z'"));
  EXPECT_TRUE(refuses({"y", static_cast<float*>(x.data) + 1, 8}, "overlaps input 'x'"));
  EXPECT_TRUE(throws<InvalidArgument>(
      [&] {
        open_graph("g (int64 x) => (string y) { y = Cast<to = 8>(x) }", {.device = "cuda"})
            .enqueue({{"x", scalar(1)}});
      },
      "use run()"));
}

TEST_F(Enqueue, ABadIndexLeavesBoundStateUnchanged) {
  const Session session = open_graph(R"(
    g (float[4, 2] cache, int64[2, 1] at, float[2, 2] rows) => (float[4, 2] updated) {
      updated = ScatterND(cache, at, rows)
    })",
                                     {.device = "cuda"});
  const CudaTensor cache = upload(floats({4, 2}, {0, 0, 0, 0, 0, 0, 0, 0}));
  const auto update = [&](const std::vector<int64_t>& at, float value) {
    session
        .enqueue({{"cache", cache},
                  {"at", ints({2, 1}, at)},
                  {"rows", floats({2, 2}, {value, value, value, value})}},
                 {.stream = stream(), .outputs = {into("updated", cache)}})
        .wait();
  };
  update({0, 3}, 1);
  EXPECT_THROW(update({1, 4}, 2), InvalidArgument);
  update({2, 3}, 3);
  EXPECT_TRUE(same(download(cache), floats({4, 2}, {1, 1, 0, 0, 3, 3, 3, 3})));
}

TEST_F(Enqueue, AnInputThatIsNotBoundIsNeverOverwritten) {
  const CudaTensor x = upload(floats({2}, {1, 2}));
  const Session session = open_graph(
      "g (float[2] x, int64[1, 1] at, float[1] v) => (float[2] y) { y = ScatterND(x, at, v) }",
      {.device = "cuda"});
  const PendingRun run = session.enqueue(
      {{"x", x}, {"at", ints({1, 1}, {0})}, {"v", floats({1}, {9})}}, {.stream = stream()});
  EXPECT_TRUE(same(run.download()[0], floats({2}, {9, 2})));
  EXPECT_TRUE(same(download(x), floats({2}, {1, 2})));
}

TEST_F(Enqueue, SessionsShareAPoolAndAWeightThatTheCallerUpdates) {
  const CudaTensor table = upload(floats({2}, {5, 6}));
  const SessionOptions options{
      .device = "cuda", .device_weights = {{"table", table}}, .pool = GpuPool(0, 1 << 20)};
  const std::string graph =
      "g (int64[1] i) => (float[1] y) <float[2] table = {1, 2}> { y = Gather(table, i) }";
  const Session sessions[] = {open_graph(graph, options), open_graph(graph, options)};
  for (const float value : {6.0f, 7.0f, 8.0f, 9.0f}) {
    copy(static_cast<float*>(table.data) + 1, &value, sizeof(value), cudaMemcpyHostToDevice);
    for (const Session& session : sessions)
      EXPECT_TRUE(same(session.run({{"i", list({1})}})[0].tensor(), floats({1}, {value})));
  }
  const int64_t both = options.pool->stats().used_bytes;
  sessions[0].trim();
  EXPECT_EQ(options.pool->stats().used_bytes, both / 2);
}

TEST_F(Enqueue, WarmUpLeavesNothingForTheFirstRequest) {
  const Session session = open_graph(
      "g (float[n] x, int64[1] k) => (float[?] y) { a = Neg(x)  b, at = TopK(a, k)  y = Abs(b) }",
      {.device = "cuda", .fusion = false});
  session.warm_up({{"x", {3}}}, 1, {{"k", list({2})}});
  RunStats stats;
  const auto outputs =
      session.run(in_order({floats({3}, {3, 1, 2}), list({2})}), {.stats = &stats});
  EXPECT_TRUE(same(outputs[0].tensor(), floats({2}, {1, 2})));
  EXPECT_TRUE(stats.cuda_graph);
  EXPECT_TRUE(throws<InvalidArgument>([&] { session.warm_up({{"k", {1}}}); }, "needs a shape"));
  EXPECT_TRUE(throws<InvalidArgument>(
      [&] { session.warm_up({{"x", {3}}, {"k", {1}}}, 1, {{"k", list({2})}}); },
      "both a shape and a value"));
}

// Puts `copies` of a vector one after the other.
CustomOp repeat_op() {
  return {.domain = "test",
          .name = "Repeat",
          .shape_rule =
              [](const Attributes& attributes, std::span<const TensorType> inputs) {
                const int64_t length = inputs[0].extents.at(0) * attributes.integer("copies");
                return CustomShapes{{{inputs[0].type, {length}}}};
              },
          .cpu =
              [](const Attributes&, std::span<const Tensor> in, std::span<Tensor> out) {
                for (int64_t at = 0; at < out[0].bytes(); at += in[0].bytes())
                  std::memcpy(static_cast<char*>(out[0].mutable_data()) + at, in[0].data(),
                              in[0].bytes());
              },
          .cuda =
              [](const Attributes& attributes, const CustomLaunch& launch) {
                const int64_t bytes =
                    launch.inputs[0].extents[0] * dtype_size(launch.inputs[0].type);
                for (int64_t copy = 0; copy < attributes.integer("copies"); ++copy)
                  cudaMemcpyAsync(static_cast<char*>(launch.outputs[0].data) + copy * bytes,
                                  launch.inputs[0].data, bytes, cudaMemcpyDeviceToDevice,
                                  launch.stream);
              }};
}

constexpr const char* kUsesRepeat =
    "g (int64[n] x) => (int64[?] y) { a = Neg(x)  b = test.Repeat<copies = 2>(a)  y = Add(b, b) }";

TEST(CustomOp, RunsOnEitherDeviceOrWithoutALauncherOnTheCpu) {
  for (const std::string& device : devices()) {
    for (const bool has_launcher : {true, false}) {
      CustomOp op = repeat_op();
      if (!has_launcher) op.cuda = nullptr;
      const Session session = open_graph(kUsesRepeat, {.device = device, .custom_ops = {op}});
      for (int64_t run = 0; run < 4; ++run) {
        RunStats stats;
        EXPECT_TRUE(same(session.run(in_order({list({run, 1})}), {.stats = &stats})[0].tensor(),
                         list({-2 * run, -2, -2 * run, -2})));
        EXPECT_EQ(stats.cpu_nodes, device == "cpu" ? 3 : has_launcher ? 0 : 1);
      }
    }
  }
}

TEST(CustomOp, MustWriteToItsOutputsRatherThanReplaceThem) {
  CustomOp op = repeat_op();
  op.cpu = [](const Attributes&, std::span<const Tensor>, std::span<Tensor> out) {
    out[0] = list({1, 1});
  };
  const Session session = open_graph(kUsesRepeat, {.device = "cpu", .custom_ops = {op}});
  EXPECT_TRUE(
      throws<InvalidArgument>([&] { session.run(in_order({list({1})})); }, "replaced output 0"));
}

TEST(CustomOp, TakesThePlaceOfAVendorsOp) {
  for (const std::string name : {"FastGelu", "Inverse"}) {
    CustomOp op = repeat_op();
    op.domain = "com.microsoft";
    op.name = name;
    const Session session = open_graph(
        "g (int64[n] x) => (int64[?] y) { y = com.microsoft." + name + "<copies = 2>(x) }",
        {.device = "cpu", .custom_ops = {op}});
    EXPECT_TRUE(same(session.run(in_order({list({7})}))[0].tensor(), list({7, 7})));
  }
}

TEST(CustomOp, BelongsToOneSession) {
  const Session with = open_graph(kUsesRepeat, {.device = "cpu", .custom_ops = {repeat_op()}});
  EXPECT_TRUE(throws<InvalidModel>([] { open_graph(kUsesRepeat, {.device = "cpu"}); }, "Repeat"));
}

}  // namespace
}  // namespace winnow::test
