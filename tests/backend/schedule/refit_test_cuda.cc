#include <cstring>
#include <limits>

#include "backend/schedule/fuse.h"
#include "backend/schedule/segment_recorder.h"
#include "cuda_kernels/layout/bytes.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// `layers` times y = (x + bias) / x, on integers of [rows, 7], with a copy between two layers.
class Layers {
 public:
  Layers(int64_t rows, int layers) {
    const int64_t bytes = rows * 7 * 4;
    const ElementwiseOperand whole{DType::kInt32, {rows, 7}}, row{DType::kInt32, {7}};
    DeviceRef x = recorder_.scratch(bytes);
    for (int layer = 0; layer < layers; ++layer) {
      const DeviceRef bias = recorder_.scratch(7 * 4);
      const DeviceRef sum = recorder_.scratch(bytes), y = recorder_.scratch(bytes);
      record(ScalarOp::kAdd, whole, row, {x, bias}, sum);
      record(ScalarOp::kDiv, whole, whole, {sum, x}, y);
      x = recorder_.scratch(bytes);
      launch_copy(x, y, bytes, recorder_);
    }
    segment = recorder_.segment();
    for (std::size_t i = 0; i < segment.tasks.size(); ++i) {
      Task& task = segment.tasks[i];
      task.steps = {int(i)};
      task.may_fault = task.form && may_fault(*task.form);
    }
    segment.steps.resize(segment.tasks.size());
  }

  const Recorder& recorder() const { return recorder_; }

  std::vector<Task> fused() {
    const auto compile = [&](std::span<const std::string> sources) {
      compiled += std::ssize(sources);
      return std::vector<const void*>(sources.size());
    };
    return *fuse(segment, recorder_, compile);
  }

  std::optional<Launch> refit(const FusedGroup& group) const {
    std::vector<Fusable> forms;
    for (const int task : group.tasks) forms.push_back(*segment.tasks[task].form);
    return winnow::refit(group, forms, recorder_);
  }

  Segment segment;
  int64_t compiled = 0;

 private:
  void record(ScalarOp op, const ElementwiseOperand& a, const ElementwiseOperand& b,
              std::vector<DeviceRef> inputs, DeviceRef output) {
    const ElementwisePlan plan{op, {}, a.type, a.shape, {a, b}};
    launch_fusable({plan, a.type, std::move(inputs), output}, recorder_);
  }

  TuningValues tuning_{{}, kNoLimit};
  LaunchLimits limits_{{}, tuning_};
  SegmentRecorder recorder_{limits_};
};

TEST(Refit, EachTaskSaysWhatItComputes) {
  Layers layers(5, 2);
  const std::vector<Task> tasks = layers.fused();
  ASSERT_EQ(tasks.size(), 4);
  EXPECT_EQ(tasks[0].group->tasks, (std::vector{0, 1}));
  EXPECT_TRUE(tasks[0].may_fault);
  EXPECT_EQ(tasks[3].origin, 5);
  EXPECT_FALSE(may_fault(*layers.segment.tasks[0].form));
  EXPECT_FALSE(fuse(layers.segment, layers.recorder(), [](auto) { return std::nullopt; }));
}

TEST(Refit, EqualLayersDifferOnlyInTheirSteps) {
  Layers layers(5, 2);
  std::vector<Task> tasks = layers.fused();
  EXPECT_EQ(layers.compiled, 1);
  const int64_t first_division = 1;
  std::vector<std::byte>& second = tasks[2].launches[0].arguments;
  EXPECT_NE(tasks[0].launches[0].arguments, second);
  std::memcpy(&second.at(tasks[2].group->step_arguments[1]), &first_division, sizeof(int64_t));
  EXPECT_EQ(tasks[0].launches[0].arguments, second);
}

TEST(Refit, GivesTheLaunchThatFusingAnewWould) {
  const std::vector<Task> small = Layers(5, 1).fused();
  Layers larger(900, 1);
  const std::optional<Launch> refitted = larger.refit(*small[0].group);
  const Launch expected = larger.fused()[0].launches[0];
  ASSERT_TRUE(refitted);
  EXPECT_EQ(refitted->arguments, expected.arguments);
  EXPECT_EQ(refitted->grid.blocks, expected.grid.blocks);
  EXPECT_GT(refitted->grid.blocks, small[0].launches[0].grid.blocks);
}

TEST(Refit, RefusesSizesThatTheSourceCannotCompute) {
  const std::vector<Task> one_row = Layers(1, 1).fused();
  EXPECT_FALSE(Layers(5, 1).refit(*one_row[0].group));
  EXPECT_FALSE(Layers(int64_t{1} << 29, 1).refit(*Layers(5, 1).fused()[0].group));
}

TEST(Refit, TheRegimeChangesOnlyWhereTheFuserWouldChooseOtherwise) {
  const auto regime = [](int64_t rows) {
    const Layers layers(rows, 1);
    return fusion_regime(*layers.segment.tasks[0].form, layers.recorder());
  };
  EXPECT_EQ(regime(5), regime(900));
  EXPECT_NE(regime(900), regime(1 << 20));
  EXPECT_NE(regime(1 << 20), regime(int64_t{1} << 29));
}

}  // namespace
}  // namespace winnow::test
