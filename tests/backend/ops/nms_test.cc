#include <cmath>
#include <ctime>
#include <limits>
#include <random>

#include "tests/gpusim/counters.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/op_model.h"
#include "tests/support/shorthands.h"
#include "winnow/session.h"

namespace winnow::test {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

const Tuning kBlocks = {{"nms_max_chained_lists", 0}, {"nms_min_round", 1}};
const Tuning kChain = {{"nms_max_chained_lists", 1000},
                       {"nms_min_chained_boxes", 0},
                       {"nms_min_chained_limit", 0},
                       {"select_run_length", 100},
                       {"select_merge_ways", 3}};
const Tuning kPruned = {{"nms_max_chained_lists", 1000},
                        {"nms_min_chained_boxes", 0},
                        {"nms_min_chained_limit", 0},
                        {"nms_min_pruned_boxes", 0},
                        {"nms_tile_boxes", 60}};
const Tuning kEachRegime[] = {kBlocks, kChain, kPruned};

Op nms(const Tuning& tuning = {}, const std::string& attributes = "") {
  return {.name = "NonMaxSuppression", .attributes = attributes, .tuning = tuning};
}

Tensor real(float value) { return floats({}, {value}); }

// The rows for batch 0 and class 0.
Tensor rows_of(const std::vector<int64_t>& boxes) {
  std::vector<int64_t> rows;
  for (const int64_t box : boxes) rows.insert(rows.end(), {0, 0, box});
  return ints({std::ssize(boxes), 3}, rows);
}

// One list, in each regime.
struct OneList {
  std::vector<float> boxes;
  std::vector<float> scores;
  Tensor limit = scalar(kNoLimit);
  Tensor iou_threshold = real(0.5);
  Tensor score_threshold;
  std::string attributes;

  std::vector<Tensor> inputs() const {
    const int64_t count = std::ssize(scores);
    return {floats({1, count, 4}, boxes), floats({1, 1, count}, scores), limit, iou_threshold,
            score_threshold};
  }

  testing::AssertionResult keeps(const std::vector<int64_t>& kept) const {
    for (const Tuning& tuning : kEachRegime)
      if (auto result = gives(nms(tuning, attributes), inputs(), {rows_of(kept)}); !result)
        return result << " with " << testing::PrintToString(tuning);
    return testing::AssertionSuccess();
  }
};

const std::vector<float> kApart = {0, 0, 1, 1, 0, 2, 1, 3, 0, 4, 1, 5};

// Boxes jittered around `objects` places, with scores that often tie.
std::vector<Tensor> scene(const Extents& scores, int objects, int64_t limit,
                          const Tensor& score_threshold = {}) {
  std::mt19937 random(objects);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<float> jitter(0, 6);
  std::vector<float> boxes;
  for (int64_t box = 0; box < scores[0] * scores[2]; ++box) {
    const std::div_t place = std::div(static_cast<int>(random() % objects), 40);
    for (const int side : {0, 14})
      for (const int cell : {place.quot, place.rem})
        boxes.push_back(16 * cell + side + jitter(random));
  }
  return {floats({scores[0], scores[2], 4}, boxes),
          random_whole(DType::kFloat32, scores, -500, 500), scalar(limit), real(0.45),
          score_threshold};
}

enum class Spread : uint8_t { kPlane, kShiftedByClass, kRow, kColumn };

// One list with no limit, of about five boxes for each object. Its objects are as dense at any
// size.
std::vector<Tensor> field(Spread spread, int count, float iou_threshold = 0.45) {
  std::mt19937 random(count);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<float> unit;
  constexpr float kRoom = 50, kClassSide = 250, kClassPitch = 400;
  const int objects = count / 5;
  const auto place = [&]() -> std::pair<float, float> {
    const float u = unit(random), v = unit(random), side = kRoom * std::sqrt(float(objects));
    if (spread == Spread::kPlane) return {side * u, side * v};
    if (spread == Spread::kRow) return {kRoom * objects * u, 0};
    if (spread == Spread::kColumn) return {0, kRoom * objects * v};
    const float shift = kClassPitch * (random() % (objects / 25 + 1));
    return {shift + kClassSide * u, shift + kClassSide * v};
  };
  std::vector<std::pair<float, float>> places(objects);
  std::ranges::generate(places, place);
  std::vector<float> boxes;
  for (int box = 0; box < count; ++box) {
    const auto [x, y] = places[random() % objects];
    for (const float corner : {y, x, y + 20, x + 20}) boxes.push_back(corner + 6 * unit(random));
  }
  return {floats({1, count, 4}, boxes), random_real(DType::kFloat32, {1, 1, count}, 0, 1),
          scalar(kNoLimit), real(iou_threshold)};
}

constexpr Spread kEachSpread[] = {Spread::kPlane, Spread::kShiftedByClass, Spread::kRow,
                                  Spread::kColumn};

void set_box(Tensor& boxes, int64_t at, const std::array<float, 4>& numbers) {
  std::ranges::copy(numbers, &boxes.mutable_values<float>()[4 * at]);
}

Names launches(const Op& op, const std::vector<Tensor>& inputs) {
  Names names = launches_of(op, inputs).names;
  std::erase(names, "copy_prefix");  // How a result of large capacity reaches the host.
  return names;
}

// For plans, which depend on no values.
std::vector<Tensor> blank_scene(const Extents& scores) {
  return {Tensor(DType::kFloat32, {scores[0], scores[2], 4}), Tensor(DType::kFloat32, scores),
          scalar(kNoLimit), real(0.5), real(kInfinity)};
}

TEST(Nms, BothThresholdsAreStrict) {
  OneList halves{.boxes = {0, 0, 1, 2, 0, 0, 1, 1}, .scores = {2, 1}};
  EXPECT_TRUE(halves.keeps({0, 1}));
  halves.iou_threshold = real(std::nextafter(0.5f, 0.0f));
  EXPECT_TRUE(halves.keeps({0}));
  EXPECT_TRUE(
      (OneList{.boxes = kApart, .scores = {1, 2, 3}, .score_threshold = real(2)}).keeps({2}));
  EXPECT_TRUE((OneList{.boxes = kApart, .scores = {0, 1e-45, -0.0}, .score_threshold = real(-0.0)})
                  .keeps({1}));
  EXPECT_TRUE(
      (OneList{.boxes = kApart, .scores = {1, 2, 3}, .score_threshold = real(kNan)}).keeps({}));
}

TEST(Nms, OrdersByBatchClassScoreAndIndex) {
  const std::vector<Tensor> inputs = {
      floats({2, 2, 4}, {0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1, 1, 1, 0, 0}),
      floats({2, 2, 2}, {1, 2, -0.0, 0, 5, 5, 1, 2}), list({9}), floats({1}, {0.5})};
  for (const Tuning& tuning : kEachRegime)
    EXPECT_TRUE(gives(nms(tuning), inputs,
                      {ints({6, 3}, {0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 0, 1, 1, 1})}));
}

TEST(Nms, DropsNanScoresAndNoOthers) {
  EXPECT_TRUE((OneList{.boxes = kApart, .scores = {-kInfinity, kNan, kInfinity}}).keeps({2, 0}));
  EXPECT_TRUE((OneList{.boxes = kApart, .scores = {-kNan, 1, kNan}}).keeps({1}));
}

TEST(Nms, AnEmptyOrNanBoxNeitherSuppressesNorIsSuppressed) {
  const OneList list{.boxes = {1, 1, 1, 2, 0, 0, 3, 3, 0, kNan, 3, 3, 1, 1, 1, 2, 0, 0, 3, 3},
                     .scores = {5, 4, 3, 2, 1},
                     .iou_threshold = real(0)};
  EXPECT_TRUE(list.keeps({0, 1, 2, 3}));
}

TEST(Nms, ReadsCentresAndSizes) {
  const OneList list{.boxes = {5, 5, 4, 4, 5, 5.5, 4, 4, 9, 5, 4, 4},
                     .scores = {3, 2, 1},
                     .attributes = "center_point_box = 1"};
  EXPECT_TRUE(list.keeps({0, 2}));
}

TEST(Nms, StopsAtTheLimit) {
  OneList list{.boxes = kApart, .scores = {1, 2, 3}, .limit = scalar(2)};
  EXPECT_TRUE(list.keeps({2, 1}));
  for (const Tensor& none : {scalar(0), scalar(-1), Tensor{}}) {
    list.limit = none;
    EXPECT_TRUE(list.keeps({}));
  }
  EXPECT_TRUE(OneList{}.keeps({}));
}

TEST(Nms, ASuppressedBoxSuppressesNothing) {
  OneList row;  // Each box conflicts with only its neighbours, so each depends on the last.
  std::vector<int64_t> even;
  for (int box = 0; box < 1100; ++box) {
    row.boxes.insert(row.boxes.end(), {0, float(box), 1, box + 4.0f});
    row.scores.push_back(-box);
    if (box % 2 == 0) even.push_back(box);
  }
  EXPECT_TRUE(row.keeps(even));
}

TEST(Nms, RefusesBadArguments) {
  OneList list{.boxes = kApart, .scores = {1, 2, 3}, .iou_threshold = real(1.5)};
  EXPECT_TRUE(fails_with(nms(), list.inputs(), "iou_threshold 1.5"));
  list.iou_threshold = real(1);
  list.score_threshold = floats({2}, {0, 0});
  EXPECT_TRUE(fails_with(nms(), list.inputs(), "score_threshold must hold one element"));
  EXPECT_TRUE(fails_with(nms(), {floats({1, 3, 4}, kApart), floats({1, 1, 2}, {1, 2})}, "are not"));
}

TEST(Nms, ChoosesARegimeForLargeShapes) {
  EXPECT_EQ(launches(nms(), blank_scene({1, 80, 8400})), Names{"nms_block_lists"});
  EXPECT_EQ(launches(nms(), blank_scene({1, 1, 1'000'000})).size(), 2);
  for (const int64_t boxes : {16'384, 16'385}) {
    std::vector<Tensor> inputs = blank_scene({1, 17, boxes});
    EXPECT_EQ(launches(nms(), inputs).size(), 1);
    inputs.pop_back();  // The score threshold.
    EXPECT_EQ(launches(nms(), inputs).size(), boxes == 16'384 ? 1 : 3);
  }
}

TEST(Nms, MatchesTheReferenceOnBothSidesOfEachBoundary) {
  struct Case {
    Extents scores;
    int64_t limit;
    Names launches;
    Tuning tuning;
  };
  const Names blocks = {"nms_block_lists"}, chain = {"nms_sort", "nms_chain"};
  const Names pruned = {"nms_prune", "nms_sort", "nms_chain"};
  const Tuning short_blocks = {{"nms_max_unchained_boxes", 1000}};
  const Case cases[] = {{{1, 16, 768}, 128, chain},
                        {{1, 17, 768}, 128, blocks},
                        {{1, 1, 768}, 128, chain},
                        {{1, 1, 767}, 128, blocks},
                        {{1, 1, 768}, 127, blocks},
                        {{1, 1, 1000}, 5, blocks, short_blocks},
                        {{1, 1, 1001}, 5, chain, short_blocks},
                        {{1, 1, 2048}, 128, chain},
                        {{1, 1, 2049}, 128, chain},
                        {{1, 1, 32'768}, 128, chain},
                        {{1, 1, 32'769}, 128, chain},
                        {{1, 1, 4096}, 4095, chain},
                        {{1, 1, 4096}, 4096, pruned}};
  for (const Case& test : cases) {
    SCOPED_TRACE(testing::Message() << to_string(test.scores) << ", limit " << test.limit);
    const std::vector<Tensor> inputs = scene(test.scores, 150, test.limit, real(400));
    EXPECT_EQ(launches(nms(test.tuning), inputs), test.launches);
    EXPECT_TRUE(devices_agree(nms(test.tuning), inputs));
  }
}

TEST(Nms, MemoryGrowsNoFasterThanTheBoxes) {
  const auto arena_bytes = [](const Extents& scores) {
    const OpModel model = make_op_model(nms(), blank_scene(scores));
    const Plan plan = Session::from_bytes(model.text, {.device = "cpu"}).plan(model.inputs, "cuda");
    return plan.segments.at(0).arena_bytes;
  };
  for (const int64_t classes : {1, 20}) {
    const int64_t small = arena_bytes({1, classes, 30'000});
    EXPECT_GT(small, classes * 30'000 * sizeof(float));
    EXPECT_LT(small, classes * 30'000 * 100) << classes;
    EXPECT_LT(arena_bytes({1, classes, 300'000}), 11 * small) << classes;
  }
}

TEST(Nms, MatchesTheReferenceAroundTileAndChunkEdges) {
  for (const Tuning& tuning : kEachRegime)
    for (const int64_t boxes : {1, 33, 64, 65, 256, 257, 1024, 1025})
      EXPECT_TRUE(devices_agree(nms(tuning), scene({1, 1, boxes}, 30, kNoLimit))) << boxes;
}

TEST(Nms, MatchesTheReferenceAtEachLimit) {
  for (const Tuning& tuning : kEachRegime)
    for (const int64_t limit : {1, 32, 256, 257})
      EXPECT_TRUE(devices_agree(nms(tuning), scene({1, 2, 700}, 1500, limit))) << limit;
}

TEST(Nms, MatchesTheReferenceWhereCandidatesFarOutnumberWinners) {
  EXPECT_TRUE(devices_agree(nms(kBlocks), scene({1, 1, 9000}, 3, 40)));
  EXPECT_TRUE(devices_agree(nms(), scene({1, 1, 4500}, 20, kNoLimit, real(-400))));
}

TEST(Nms, TheCpuMatchesTheReferenceWhereManyBoxesAreKept) {
  // With the limit, the list takes two rounds of sorting.
  for (const auto& inputs :
       {scene({1, 1, 4000}, 2500, kNoLimit), scene({1, 1, 9000}, 1200, 1150)}) {
    const Tensor expected = run(Target::kReference, nms(), inputs)[0];
    EXPECT_GE(expected.extents()[0], 1150);
    on_each_instruction_set(
        [&] { EXPECT_TRUE(same(run(Target::kCpu, nms(), inputs)[0], expected)); });
  }
}

TEST(Nms, TheCpuMatchesTheReferenceWhereOddBoxesWidenTheHulls) {
  std::vector<Tensor> inputs = scene({1, 2, 1500}, 900, kNoLimit);
  const Tensor edges = random_edges(DType::kFloat32, inputs[0].extents());
  for (int64_t at = 0; at < edges.size(); at += 13)
    inputs[0].mutable_values<float>()[at] = edges.values<float>()[at];
  const Tensor expected = run(Target::kReference, nms(), inputs)[0];
  EXPECT_GT(expected.extents()[0], 1500);
  on_each_instruction_set(
      [&] { EXPECT_TRUE(same(run(Target::kCpu, nms(), inputs)[0], expected)); });
}

TEST(Nms, PrunesExactlyAtAnyThreshold) {
  for (const Spread spread : kEachSpread)
    for (const float iou_threshold : {0.0f, 0.45f, 1.0f})
      EXPECT_TRUE(devices_agree(nms(kPruned), field(spread, 700, iou_threshold)))
          << int(spread) << ", " << iou_threshold;
}

TEST(Nms, PrunesExactlyAmongOddAndHugeBoxes) {
  for (const float iou_threshold : {0.0f, 0.45f}) {
    std::vector<Tensor> inputs = field(Spread::kPlane, 1100, iou_threshold);
    const Tensor edges = random_edges(DType::kFloat32, inputs[0].extents());
    for (int64_t at = 0; at < edges.size(); at += 61)
      inputs[0].mutable_values<float>()[at] = edges.values<float>()[at];
    set_box(inputs[0], 1, {-kInfinity, -kInfinity, kInfinity, kInfinity});
    set_box(inputs[0], 2, {400, 400, 0, 0});
    set_box(inputs[0], 3, {10, 10, 420, 420});
    set_box(inputs[0], 4, {-1e18, -1e18, 1e18, 1e18});
    set_box(inputs[0], 5, {-1e18, -1e18, 1e18, 9e17});
    EXPECT_TRUE(devices_agree(nms(kPruned), inputs)) << iou_threshold;
  }
}

// Equal scores in raster order, as a detector gives for a blank image.
TEST(Nms, PrunesExactlyWhereEachBoxDependsOnTheOneBefore) {
  constexpr int kSide = 40, kCount = kSide * kSide;
  std::vector<Tensor> inputs = field(Spread::kPlane, kCount);
  std::ranges::fill(inputs[1].mutable_values<float>(), 0.5f);
  for (int box = 0; box < kCount; ++box) {
    const auto [row, column] = std::div(box, kSide);
    set_box(inputs[0], box, {float(row), float(column), row + 3.0f, column + 3.0f});
  }
  Op op = nms(kPruned);
  op.tuning["nms_tile_boxes"] = 300;
  EXPECT_TRUE(devices_agree(op, inputs));
}

// In each pair, a small box lies at one end of a large one, with an IoU within a
// few roundings of the threshold.
TEST(Nms, PrunesExactlyWhereBoxesBarelyConflict) {
  for (const float scale : {1.0f, 1e-23f, 1e17f}) {
    for (const float iou_threshold : {0.25f, 0.75f}) {
      std::vector<Tensor> inputs = field(Spread::kPlane, 600, iou_threshold);
      const std::span<float> numbers = inputs[0].mutable_values<float>();
      for (float& number : numbers) number *= scale;
      for (int box = 0; box < 600; box += 2) {
        float* pair = &numbers[4 * box];
        const int axis = box / 2 % 2;
        pair[2 + axis] += box % 32 < 4 ? 300 * scale : 0;  // It crosses a tile or two.
        std::copy_n(pair, 4, pair + 4);
        pair[6 + axis] = std::lerp(pair[axis], pair[2 + axis], iou_threshold);
      }
      EXPECT_TRUE(devices_agree(nms(kPruned), inputs)) << scale << ", " << iou_threshold;
    }
  }
}

// The first `crowd` boxes move to one spot.
std::vector<Tensor> crowded_field(int count, int crowd) {
  std::vector<Tensor> inputs = field(Spread::kPlane, count);
  for (int box = 0; box < crowd; ++box)
    set_box(inputs[0], box, {float(box % 7), float(box % 11), 20.0f + box % 13, 25});
  return inputs;
}

TEST(Nms, PrunesExactlyWhereBoxesCrowdOneSpot) {
  // The spot overflows its tile, and then it makes pruning pointless.
  for (const int crowd : {2300, 4200})
    EXPECT_TRUE(devices_agree(nms(), crowded_field(4200, crowd))) << crowd;
}

TEST(Nms, StaysExactWhereOutsizeBoxesLeaveNoRoomForCopies) {
  // Their copies overflow the list's scratch, and then also their block's shared memory.
  for (const int outsize : {100, 180}) {
    std::vector<Tensor> inputs = field(Spread::kPlane, 3000);
    for (int box = 0; box < outsize; ++box)
      set_box(inputs[0], box, {-3000, -3000, 3000.0f + box, 3000});
    EXPECT_TRUE(devices_agree(nms(kPruned), inputs)) << outsize;
  }
}

// Testing each box against every kept one would cost each box about four times as much.
TEST(Nms, GpuWorkGrowsAsTheBoxesDoWhereTheyAreSpreadOut) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts instructions";
  const auto instructions_per_box = [](Spread spread, int count) {
    const std::vector<Tensor> inputs = field(spread, count);
    gpusim::reset_counters();
    const Tensor selected = run(Target::kCuda, nms(), inputs)[0];
    EXPECT_TRUE(same(selected, run(Target::kCpu, nms(), inputs)[0]));
    return double(gpusim::read_counters().warp_instructions) / count;
  };
  const double small = instructions_per_box(Spread::kPlane, 4100);
  for (const Spread spread : kEachSpread)
    EXPECT_LT(instructions_per_box(spread, 16'400), 1.3 * small) << int(spread);
}

// A class that crowds its image must not keep the others from being pruned.
TEST(Nms, PrunesAroundACrowd) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts instructions";
  const std::vector<Tensor> inputs = crowded_field(9000, 2700);
  const auto instructions = [&](const Tuning& tuning) {
    gpusim::reset_counters();
    run(Target::kCuda, nms(tuning), inputs);
    return gpusim::read_counters().warp_instructions;
  };
  EXPECT_LT(instructions({}), 0.8 * instructions({{"nms_min_pruned_boxes", 9001}}));
}

// Testing each box against every kept one would cost each box 16 times as much.
TEST(Nms, CpuTimeGrowsAboutAsTheBoxesDoWhereTheyAreSpreadOut) {
  const auto time_per_box = [](Spread spread, int count) {
    const OpModel model = make_op_model(nms(), field(spread, count));
    const Session session = Session::from_bytes(model.text, {.device = "cpu", .threads = 1});
    double least = kInfinity;
    for (int attempt = 0; attempt < 3; ++attempt) {
      const std::clock_t start = std::clock();
      session.run(model.inputs);
      least = std::min<double>(least, std::clock() - start);
    }
    return least / count;
  };
  for (const Spread spread : kEachSpread)
    EXPECT_LT(time_per_box(spread, 160'000), 4 * time_per_box(spread, 10'000)) << int(spread);
}

TEST(Nms, MatchesTheReferenceOnInfiniteAndSubnormalBoxes) {
  const std::vector<Tensor> inputs = {random_edges(DType::kFloat32, {1, 300, 4}),
                                      random_edges(DType::kFloat32, {1, 1, 300}, 2),
                                      scalar(kNoLimit), real(0.1)};
  on_each_instruction_set([&] { EXPECT_TRUE(devices_agree(nms(), inputs)); });
}

TEST(Nms, MatchesTheReferenceOnBoxesOfAnyBits) {
  const std::vector<Tensor> inputs = {random_bits(DType::kFloat32, {1, 400, 4}),
                                      random_bits(DType::kFloat32, {1, 2, 400}, 2),
                                      scalar(kNoLimit), real(0)};
  for (const Tuning& tuning : kEachRegime) {
    for (const char* format : {"center_point_box = 0", "center_point_box = 1"}) {
      Op op = nms(tuning, format);
      op.misaligned = {0, 1};
      EXPECT_TRUE(devices_agree(op, inputs)) << format;
    }
  }
}

TEST(Nms, MatchesTheReferenceOnManyLists) {
  for (const Tuning& tuning : kEachRegime) {
    EXPECT_TRUE(devices_agree(nms(tuning), scene({3, 4, 301}, 40, 25, real(350))));
  }
  // More lists than one look-back covers. Pruning has no part in that.
  for (const Tuning& tuning : {kBlocks, kChain})
    EXPECT_TRUE(devices_agree(nms(tuning), scene({2, 258, 3}, 2, 2, real(300))));
}

TEST(Nms, TakesTheBoxCountFromTheDeviceWithoutAWait) {
  for (const Tuning& tuning : kEachRegime) {
    for (const int64_t boxes : {0, 5, 333}) {
      Op op = nms(tuning);
      op.device_sized = {{0, 1, boxes}, {1, 2, boxes}};
      op.constants = {2, 3};
      const std::vector<Tensor> inputs = scene({2, 3, 600}, 25, kNoLimit, real(0));
      EXPECT_TRUE(devices_agree(op, inputs)) << boxes;
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
    }
  }
}

TEST(Nms, TakesItsBatchFromTheDevice) {
  for (const Tuning& tuning : kEachRegime) {
    for (const int64_t batches : {0, 2}) {
      Op op = nms(tuning);
      op.device_sized = {{0, 0, batches}, {1, 0, batches}};
      op.constants = {2, 3};
      EXPECT_TRUE(devices_agree(op, scene({3, 2, 100}, 25, kNoLimit, real(0)))) << batches;
    }
  }
}

TEST(Nms, TakesTheScoreThresholdFromTheDeviceWithoutAWait) {
  const Text text{R"(<ir_version: 10, opset_import: ["": 18]>
      g (float[1, N, 4] boxes, float[1, 1, N] scores) => (int64[K, 3] selected)
      <int64 limit = {9}> {
        least = ReduceMin<keepdims = 0>(scores)
        selected = NonMaxSuppression(boxes, scores, limit, , least)
      })"};
  const std::vector<Tensor> inputs = {floats({1, 3, 4}, kApart), floats({1, 1, 3}, {2, 1, 3})};
  EXPECT_TRUE(same(run(Target::kCpu, text, inputs)[0], rows_of({2, 0})));
  EXPECT_TRUE(devices_agree(text, inputs));
  EXPECT_EQ(launches_of(text, inputs).waits, 1);
}

TEST(Nms, LaunchesDoNotGrowWithBatchesOrClasses) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts launches";
  for (const auto& [scores, launches] :
       {std::pair<Extents, int>{{1, 2, 33'000}, 2}, {{2, 2, 800}, 2}, {{4, 20, 100}, 1}}) {
    gpusim::reset_counters();
    run(Target::kCuda, nms(), scene(scores, 10, 200, real(480)));
    EXPECT_EQ(gpusim::read_counters().launches, launches) << to_string(scores);
  }
}

}  // namespace
}  // namespace winnow::test
