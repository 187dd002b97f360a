// A run that fails, wherever it does, leaves every output that is bound to an input as it was.
#include <fmt/format.h>

#include "tests/gpusim/counters.h"
#include "tests/support/on_stream.h"

namespace winnow::test {
namespace {

using enum DType;

// Two caches are updated, and one of them twice. A counter is rewritten whole. `rest` comes last.
std::string step_then(const std::string& rest) {
  return fmt::format(R"(<ir_version: 11, opset_import: ["": 24, "test": 1]>
    step (float[1, 600, 4] k, float[1, 600, 4] v, float[2] count, float[1, 2, 4] row,
          int64[1, 2, 2] at, int64[1] start, int64[1] late) => (k2, v2, count2, y)
    <float[2] ones = {{1, 1}}, int64[1] zero = {{0}}, int64[3] squares = {{-1, 2, 2}}> {{
      count2 = Add(count, ones)
      k1 = ScatterND(k, at, row)
      k2 = ScatterND<reduction = "add">(k1, at, row)
      v2 = TensorScatter(v, row, start)
      read = Gather<axis = 1>(k2, start)
      {}
    }})",
                     rest);
}

class State : public OnStream {
 protected:
  void SetUp() override {
    OnStream::SetUp();
    if (IsSkipped() || HasFailure()) return;
    for (const Tensor& initial : expected_) state_.push_back(upload(initial));
    late_ = upload(list({0}));
  }

  PendingRun enqueue(const Session& session, int64_t row, int64_t start, RunOptions run = {}) {
    return session.enqueue(
        {{"k", state_[0]},
         {"v", state_[1]},
         {"count", state_[2]},
         {"row", rows_},
         {"at", ints({1, 2, 2}, {0, 5, 0, row})},
         {"start", list({start})},
         {"late", late_}},
        {.stream = stream(),
         .outputs = {into("k2", state_[0]), into("v2", state_[1]), into("count2", state_[2])},
         .run = run});
  }

  void advance_on_cpu(const Session& cpu, int64_t row, int64_t start) {
    const auto outputs =
        cpu.run(in_order({expected_[0], expected_[1], expected_[2], rows_,
                          ints({1, 2, 2}, {0, 5, 0, row}), list({start}), list({0})}));
    for (std::size_t i = 0; i < expected_.size(); ++i) expected_[i] = outputs[i].tensor();
  }

  void expect_state() {
    for (std::size_t i = 0; i < expected_.size(); ++i)
      EXPECT_TRUE(same(download(state_[i]), expected_[i])) << "state " << i;
  }

  // Fails in each way before and after runs that are traced, replayed, and launched as a graph.
  void expect_all_or_nothing(const std::string& rest, SessionOptions options = {}) {
    const Session cpu =
        Session::from_bytes(step_then(rest), {.device = "cpu", .custom_ops = options.custom_ops});
    options.device = "cuda";
    const Session session = Session::from_bytes(step_then(rest), options);
    for (int64_t round = 0; round < 3; ++round) {
      overwrite(late_, list({9999}));
      EXPECT_THROW(enqueue(session, 5, round).wait(), InvalidArgument);
      expect_state();
      overwrite(late_, list({0}));
      EXPECT_THROW(enqueue(session, 600, round).wait(), InvalidArgument);
      EXPECT_THROW(enqueue(session, 7, 599).wait(), InvalidArgument);
      expect_state();
      enqueue(session, 5 + round, round).wait();
      advance_on_cpu(cpu, 5 + round, round);
      expect_state();
    }
  }

  const Tensor rows_ = random_real(kFloat32, {1, 2, 4}, 1, 2);
  std::vector<Tensor> expected_ = {random_real(kFloat32, {1, 600, 4}, -1, 1, 2),
                                   random_real(kFloat32, {1, 600, 4}, -1, 1, 3),
                                   floats({2}, {0, 0})};
  std::vector<CudaTensor> state_;
  CudaTensor late_;
};

constexpr const char* kLateGather = "picked = Gather(read, late)  y = Neg(picked)";

TEST_F(State, SurvivesAFaultInALaterKernel) { expect_all_or_nothing(kLateGather); }

TEST_F(State, SurvivesItUnfusedAndInSeparateBuffers) {
  expect_all_or_nothing(kLateGather, {.fusion = false, .separate_buffers = true});
}

TEST_F(State, SurvivesAFaultInALaterSegment) {
  expect_all_or_nothing(
      "square = Reshape(read, squares)  area = Det(square)  y = Gather(area, late)");
}

TEST_F(State, SurvivesAnErrorOnTheCpu) {
  expect_all_or_nothing(
      "text = Cast<to = 8>(read)  word = Gather(text, late)  y = Cast<to = 1>(word)");
}

TEST_F(State, SurvivesAShapeThatTurnsOutWrong) { expect_all_or_nothing("y = Squeeze(read, late)"); }

TEST_F(State, SurvivesACustomOpThatThrowsOrARunThatIsCancelled) {
  bool refuses = false;
  std::atomic<bool> cancel = false;
  CustomOp check{.domain = "test", .name = "Check"};
  check.shape_rule = [](const Attributes&, std::span<const TensorType>) {
    return CustomShapes{{{kFloat32, {0}}}};
  };
  check.cpu = [&](const Attributes&, std::span<const Tensor>, std::span<Tensor>) { cancel = true; };
  const std::string model = step_then("y = test.Check(read)");

  const Session on_cpu = Session::from_bytes(model, {.device = "cuda", .custom_ops = {check}});
  EXPECT_THROW(enqueue(on_cpu, 6, 0, {.cancel = &cancel}), Cancelled);
  expect_state();

  check.cuda = [&](const Attributes&, const CustomLaunch&) {
    if (refuses) throw InvalidArgument("refused");
  };
  const Session on_gpu = Session::from_bytes(model, {.device = "cuda", .custom_ops = {check}});
  refuses = true;
  for (int repeat = 0; repeat < 4; ++repeat) {
    EXPECT_TRUE(throws<InvalidArgument>([&] { enqueue(on_gpu, 6, 0); }, "refused"));
    expect_state();
  }
}

TEST_F(State, SurvivesAFaultInTheCallersGraph) {
  const Session session = Session::from_bytes(step_then(kLateGather), {.device = "cuda"});
  const Session cpu = Session::from_bytes(step_then(kLateGather), {.device = "cpu"});
  const OwnedGraphExec graph = capture([&] { enqueue(session, 6, 3); });
  for (const int64_t late : {0, 9999, 0, 9999, 9999, 0}) {
    overwrite(late_, list({late}));
    launch(graph);
    if (late == 0) advance_on_cpu(cpu, 6, 3);
    expect_state();
  }
  EXPECT_EQ(session.unseen_errors(), 3);
}

TEST_F(State, CostsNoWaitAndNoCopyOfACache) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts bytes";
  const Session session = Session::from_bytes(step_then(kLateGather), {.device = "cuda"});
  for (int warm = 0; warm < 3; ++warm) enqueue(session, 6, 0).wait();
  gpusim::reset_counters();
  const PendingRun run = enqueue(session, 6, 0);
  const gpusim::Counters counters = gpusim::read_counters();
  EXPECT_EQ(counters.host_syncs, 0);
  EXPECT_EQ(counters.device_copies, 0);
  EXPECT_LT(counters.global_write_bytes, expected_[0].bytes() / 10);
}

}  // namespace
}  // namespace winnow::test
