#include <algorithm>
#include <limits>
#include <numeric>

#include "tests/gpusim/counters.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/shorthands.h"

namespace winnow::test {
namespace {

// Small blocks reach each regime with small rows: their tile is 1,024 elements.
const Tuning kBlock = {{"topk_max_warp_k", 0}, {"topk_block_threads", 64}, {"topk_busy_blocks", 1}};
const Tuning kSplit = {{"topk_max_warp_k", 0}, {"topk_block_threads", 64}};
const Tuning kSort = {{"topk_max_warp_k", 0},
                      {"topk_max_block_k", 0},
                      {"topk_block_threads", 64},
                      {"select_run_length", 200},
                      {"select_merge_ways", 9}};
const Tuning kSelect = {{"topk_max_warp_k", 0},
                        {"topk_max_block_k", 0},
                        {"topk_block_threads", 64},
                        {"select_run_length", 32},
                        {"topk_max_unselected_length", 0}};
const Tuning kEachRegime[] = {{}, kBlock, kSplit, kSort, kSelect};

Op topk(const Tuning& tuning = {}, const std::string& attributes = "") {
  return {.name = "TopK", .attributes = attributes, .outputs = 2, .tuning = tuning};
}

Tensor noise(const Extents& extents) { return random_real(DType::kFloat32, extents, -4, 4); }

Names launches(const Extents& extents, int64_t k, const Op& op = topk()) {
  return launches_of(op, {Tensor(DType::kFloat32, extents), list({k})}).names;
}

TEST(TopK, TiesGoToTheLowerIndexEvenIfUnsorted) {
  const Tensor x = floats({6}, {1, 3, 2, 3, 1, 2});
  for (const Tuning& tuning : kEachRegime) {
    EXPECT_TRUE(gives(topk(tuning, "sorted = 0"), {x, list({3})},
                      {floats({3}, {3, 3, 2}), list({1, 3, 2})}));
    EXPECT_TRUE(gives(topk(tuning, "largest = 0"), {x, list({3})},
                      {floats({3}, {1, 1, 2}), list({0, 4, 2})}));
  }
}

TEST(TopK, NanIsGreatestAndZerosTieButKeepTheirSigns) {
  const Tensor x = floats({6}, {-0.0f, -kNan, -kInfinity, 0, kInfinity, kNan});
  for (const Tuning& tuning : kEachRegime) {
    EXPECT_TRUE(gives(
        topk(tuning), {x, list({6})},
        {floats({6}, {-kNan, kNan, kInfinity, -0.0f, 0, -kInfinity}), list({1, 5, 4, 0, 3, 2})}));
    EXPECT_TRUE(
        gives(topk(tuning, "largest = 0"), {x, list({5})},
              {floats({5}, {-kInfinity, -0.0f, 0, kInfinity, -kNan}), list({2, 0, 3, 4, 1})}));
  }
}

TEST(TopK, TheWorstValueOfATypeBeatsPadding) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  for (const Tuning& tuning : kEachRegime) {
    EXPECT_TRUE(gives(topk(tuning), {list({kLeast, 1, kLeast}), list({3})},
                      {list({1, kLeast, kLeast}), list({1, 0, 2})}));
    EXPECT_TRUE(gives(topk(tuning), {make(DType::kUint32, {3}, {0, 0, 0}), list({2})},
                      {make(DType::kUint32, {2}, {0, 0}), list({0, 1})}));
  }
}

TEST(TopK, NoKOrNoRowsGiveAnEmptyResult) {
  EXPECT_TRUE(gives(topk(), {noise({2, 3}), list({0})}, {floats({2, 0}, {}), ints({2, 0}, {})}));
  EXPECT_TRUE(gives(topk(), {noise({0, 3}), list({2})}, {floats({0, 2}, {}), ints({0, 2}, {})}));
}

TEST(TopK, RefusesAKOutsideTheRow) {
  EXPECT_TRUE(fails_with(topk(), {noise({2, 3}), list({4})}, "4"));
  EXPECT_TRUE(fails_with(topk(), {noise({2, 3}), list({-1})}, "-1"));
  EXPECT_TRUE(fails_with(topk(), {noise({2, 3}), list({1, 1})}, "one element"));
  for (const Tuning& tuning : kEachRegime) {
    Op op = topk(tuning);
    op.device_sized = {{0, 1, 6}};
    EXPECT_TRUE(fails_with(op, {noise({2, 200}), list({7})}, "7"));
  }
}

TEST(TopK, ChoosesARegimeForLargeShapes) {
  EXPECT_EQ(launches({132, 8193}, 50), Names{"topk_split_rows"});
  EXPECT_EQ(launches({133, 8193}, 50), Names{"topk_block_rows"});
  EXPECT_EQ(launches({1, 3'000'000}, 2048), Names{"topk_split_rows"});
  EXPECT_EQ(launches({1, 128'000}, 128'000), Names{"topk_sort"});
}

TEST(TopK, MatchesTheReferenceOnBothSidesOfEachBoundary) {
  struct Case {
    Extents extents;  // The axis is 1.
    int64_t k;
    Names launches;
    Tuning tuning;
    DType type = DType::kFloat32;
  };
  const Names warp = {"topk_warp_rows"}, block = {"topk_block_rows"}, split = {"topk_split_rows"};
  const Names sort = {"topk_sort"};
  const Names select = {"topk_radix_select", "topk_sort"};
  const Tuning few_blocks = {{"topk_busy_blocks", 4}};
  const Case cases[] = {{{9, 256}, 16, warp},
                        {{9, 257}, 16, block},
                        {{9, 256}, 17, block},
                        {{1, 8192}, 256, block},
                        {{1, 8193}, 257, split},
                        {{1, 4096}, 50, block, {}, DType::kFloat64},
                        {{1, 4097}, 50, split, {}, DType::kFloat64},
                        {{2, 8193}, 50, split, few_blocks},
                        {{3, 8193}, 50, block, few_blocks},
                        {{1, 300'000}, 50, split},
                        {{1, 9000}, 2048, split},
                        {{1, 4097}, 2049, sort},
                        {{1, 32'768}, 2049, sort},
                        {{1, 32'769}, 2049, select},
                        {{1, 128}, 50, sort, kSelect},  // The selection may leave 64 candidates.
                        {{1, 129}, 50, select, kSelect},
                        {{1, 1800}, 1800, sort, kSort},  // The longest that one merge joins.
                        {{1, 1801}, 1801, sort, kSort}};
  for (const Case& test : cases) {
    SCOPED_TRACE(testing::Message() << to_string(test.extents) << ", k = " << test.k);
    const Op op = topk(test.tuning, "axis = 1");
    const std::vector<Tensor> inputs = {random_real(test.type, test.extents, -4, 4),
                                        list({test.k})};
    EXPECT_EQ(launches_of(op, inputs).names, test.launches);
    EXPECT_TRUE(devices_agree(op, inputs));
  }
}

TEST(TopK, TransposesOnlyManyLongColumns) {
  const Op op = topk({{"topk_min_transposed_elements", 1000}}, "axis = 0");
  for (const auto& [extents, count] :
       {std::pair<Extents, int>{{333, 3}, 1}, {{250, 4}, 2}, {{32, 40}, 1}, {{33, 40}, 2}}) {
    EXPECT_EQ(launches(extents, 5, op).size(), count) << to_string(extents);
    EXPECT_TRUE(devices_agree(op, {noise(extents), list({5})})) << to_string(extents);
  }
}

TEST(TopK, MatchesTheReferenceOnShortRows) {
  for (const int64_t length : {1, 3, 8, 9, 32, 33, 64, 130, 256, 257})
    for (const int64_t k : {1, 2, 16, 17})
      EXPECT_TRUE(devices_agree(topk(), {noise({11, length}), list({std::min(k, length)})}))
          << length << ", " << k;
}

TEST(TopK, MatchesTheReferenceAroundTileAndRunEdges) {
  for (const Tuning& tuning : {kBlock, kSplit, kSort, kSelect})
    for (const int64_t length : {400, 1023, 1024, 1025, 3001})
      for (const int64_t k : {1, 32, 33, 400})
        EXPECT_TRUE(devices_agree(topk(tuning), {noise({2, length}), list({k})}))
            << length << ", " << k << ", " << testing::PrintToString(tuning);
}

TEST(TopK, MatchesTheReferenceInEveryType) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64,
                           DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64, DType::kUint8,
                           DType::kUint16, DType::kUint32, DType::kUint64}) {
    for (const char* direction : {"largest = 1", "largest = 0"}) {
      EXPECT_TRUE(devices_agree(topk({}, direction), {random_bits(type, {5, 22}), list({9})}))
          << dtype_name(type);
      for (const Tuning& tuning : {kSplit, kSelect})
        EXPECT_TRUE(
            devices_agree(topk(tuning, direction), {random_bits(type, {2, 1301}), list({45})}))
            << dtype_name(type) << ", " << direction;
    }
  }
}

TEST(TopK, MatchesTheReferenceOnRowsThatDefeatABound) {
  constexpr int64_t kLength = 5000;
  std::vector<double> rising(kLength);
  std::iota(rising.begin(), rising.end(), 1 << 30);  // They share their high bits.
  for (const Tensor& x :
       {make(DType::kInt32, {kLength}, rising), make(DType::kFloat64, {kLength}, rising),
        random_whole(DType::kInt64, {kLength}, 7, 7),
        random_whole(DType::kFloat16, {kLength}, 0, 1)})
    for (const Tuning& tuning : {kBlock, kSplit, kSelect})
      for (const int64_t k : {5, 150})
        EXPECT_TRUE(devices_agree(topk(tuning), {x, list({k})})) << dtype_name(x.type()) << k;
}

TEST(TopK, SelectsWithOneBlockForEachRow) {
  Op op = topk(kSelect);
  op.tuning["topk_busy_blocks"] = 1;
  EXPECT_TRUE(devices_agree(op, {random_whole(DType::kInt32, {3, 2500}, 0, 9), list({70})}));
}

TEST(TopK, MatchesTheReferenceOnAnyAxisAndAlignment) {
  for (const Tuning& tuning : kEachRegime) {
    for (const char* axis : {"axis = 0", "axis = 1", "axis = -1"}) {
      Op op = topk(tuning, axis);
      op.misaligned = {0};
      const Extents extents =
          axis == std::string("axis = 0") ? Extents{1100, 3} : Extents{2, 90, 5};
      EXPECT_TRUE(devices_agree(op, {noise(extents), list({4})})) << axis;
      op.tuning["topk_min_transposed_elements"] = 0;
      EXPECT_TRUE(devices_agree(op, {noise(extents), list({4})})) << axis;
    }
  }
}

TEST(TopK, TakesSizesFromTheDeviceWithoutAWait) {
  for (const Tuning& tuning : kEachRegime) {
    for (const DeviceSized sized : {DeviceSized{0, 1, 7}, {0, 1, 1500}, {0, 0, 2}, {0, 0, 0}}) {
      Op op = topk(tuning);
      op.device_sized = {sized};
      op.constants = {1};
      const std::vector<Tensor> inputs = {noise({3, 2100}), list({7})};
      EXPECT_TRUE(devices_agree(op, inputs)) << sized.axis << ", " << sized.keep;
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
    }
  }
}

TEST(TopK, TakesKFromACountWithoutAWait) {
  for (const Tuning& tuning : kEachRegime) {
    const Text text{R"(<ir_version: 10, opset_import: ["": 18]>
        g (float[N] x, float least) => (float[K] values, int64[K] indices)
        <int64[1] most = {100}, int64[1] zero = {0}> {
          passes = Greater(x, least)
          found = NonZero(passes)
          positions = Squeeze(found, zero)
          scores = Gather(x, positions)
          count = Shape(scores)
          k = Min(count, most)
          values, indices = TopK(scores, k)
        })",
                    tuning};
    for (const float least : {-3.0f, 3.9f, 5.0f}) {
      const std::vector<Tensor> inputs = {noise({2500}), floats({}, {least})};
      EXPECT_TRUE(devices_agree(text, inputs)) << least;
      EXPECT_EQ(launches_of(text, inputs).waits, 1);
    }
  }
}

TEST(TopK, TheCpuMatchesTheReferenceInEachOfItsRegimes) {
  struct Case {
    Extents extents;
    int64_t k;
  };
  const Case cases[] = {
      {{9, 15, 1}, 1},     {{9, 16, 1}, 1},     {{9, 83, 1}, 1},     // The best alone.
      {{37, 256, 1}, 16},  {{37, 257, 1}, 16},  {{37, 256, 1}, 17},  // A lane for each row.
      {{3, 300, 21}, 2},   {{3, 300, 21}, 17},  {{2, 2100, 3}, 5},   // Columns.
      {{1, 32'767, 1}, 1}, {{1, 32'768, 1}, 1},  // The longest for the best alone.
      {{1, 65'535, 1}, 9}, {{1, 65'536, 1}, 9}, {{1, 100'001, 1}, 4000}};  // Threads share a row.
  for (const Case& test : cases) {
    for (const DType type : {DType::kInt8, DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
      for (const bool has_ties : {false, true}) {
        const std::vector<Tensor> inputs = {
            has_ties ? random_edges(type, test.extents) : random_bits(type, test.extents),
            list({test.k})};
        const Op op = topk({}, has_ties ? "axis = 1" : "axis = 1, largest = 0");
        const std::vector<Tensor> expected = run(Target::kReference, op, inputs);
        on_each_instruction_set([&] {
          const std::vector<Tensor> actual = run(Target::kCpu, op, inputs);
          for (const int output : {0, 1})
            EXPECT_TRUE(same(actual[output], expected[output]))
                << dtype_name(type) << to_string(test.extents) << test.k;
        });
      }
    }
  }
}

// Rows of few values put each special one at the bound, and sorted rows mislead a sample.
TEST(TopK, TheCpuScreensAndSamplesRowsOfEveryKind) {
  for (const DType type : {DType::kUint8, DType::kInt16, DType::kBFloat16, DType::kFloat32,
                           DType::kInt64, DType::kFloat64}) {
    const Tensor sorted =
        run(Target::kReference, topk(), {random_bits(type, {1, 2500}), list({2500})})[0];
    for (const Tensor& x : {random_edges(type, {1, 2500}), random_bits(type, {1, 2500}), sorted}) {
      for (const int64_t k : {20, 96, 300, 700, 1100}) {
        for (const Op& op : {topk(), topk({}, "largest = 0")}) {
          const Tensor expected = run(Target::kReference, op, {x, list({k})})[1];
          on_each_instruction_set([&] {
            EXPECT_TRUE(same(run(Target::kCpu, op, {x, list({k})})[1], expected))
                << dtype_name(type) << " " << k << " " << op.attributes;
          });
        }
      }
    }
  }
}

TEST(TopK, ReadsAVocabularyOnceInOneLaunch) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts bytes";
  for (const Tuning& tuning : {Tuning{}, Tuning{{"topk_busy_blocks", 1}}}) {
    for (const DType type : {DType::kFloat32, DType::kFloat16}) {
      const Tensor x = random_real(type, {2, 128'000}, -4, 4);
      gpusim::reset_counters();
      run(Target::kCuda, topk(tuning), {x, list({50})});
      const gpusim::Counters counters = gpusim::read_counters();
      EXPECT_EQ(counters.launches, 1);
      EXPECT_GE(counters.global_read_bytes, x.bytes());
      EXPECT_LE(counters.global_read_bytes, 1.1 * x.bytes()) << dtype_name(type);
    }
  }
}

}  // namespace
}  // namespace winnow::test
