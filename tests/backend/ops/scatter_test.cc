#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tests/gpusim/counters.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"
#include "tests/support/instruction_sets.h"

namespace winnow::test {
namespace {

using enum DType;
using Names = std::vector<std::string>;
using Tuning = std::map<std::string, int64_t>;

const Tuning kNoOwners = {{"scatter_max_owned_updates", 0},
                          {"scatter_max_owned_ordered_updates", 0}};
const Tuning kNoOwnersOrSums = {{"scatter_max_owned_updates", 0},
                                {"scatter_max_owned_ordered_updates", 0},
                                {"scatter_max_summed_bytes", 0}};
const Tuning kOnlySorting = {{"scatter_max_summed_bytes", 0},
                             {"scatter_max_owned_updates", 0},
                             {"scatter_max_owned_ordered_updates", 0},
                             {"scatter_max_bucketed_updates", 0}};
const Tuning kNoOwnersOrTiles = {
    {"scatter_max_owned_updates", 0}, {"scatter_max_tile_scan", 0}, {"scatter_tile_scan_ratio", 0}};

Op scatter_nd(const std::string& reduction, const Tuning& tuning = {}) {
  return {.name = "ScatterND",
          .attributes = fmt::format("reduction = \"{}\"", reduction),
          .tuning = tuning};
}

// Sums of these floats round differently in each order, and their products stay finite.
Tensor values(DType type, Extents extents, uint64_t seed) {
  if (is_floating(type)) return random_real(type, std::move(extents), 0.9, 1.1, seed);
  return random_bits(type, std::move(extents), seed);
}

// Updates to the first and last `reach` rows of the data.
std::vector<Tensor> row_updates(DType type, int64_t rows, int64_t width, int64_t count,
                                int64_t reach) {
  return {values(type, {rows, width}, 1), random_whole(kInt64, {count, 1}, -reach, reach - 1),
          values(type, {count, width}, 2)};
}

// The data is the result of another node, and so may be overwritten.
Text on_dead_data(const std::string& node, const Tuning& tuning = {}) {
  return {fmt::format(R"(<ir_version: 11, opset_import: ["": 24]>
      in_place (float[a, b] x, int64[c, d] indices, float[e, f] updates) => (y) {{
        data = Neg(x)
        y = {} (data, indices, updates)
      }})",
                      node),
          tuning};
}

// A scatter writes into data that is an input, and copies data that is a weight.
Op copying(Op op) {
  op.constants.push_back(0);
  return op;
}

void expect_regime(const std::string& kernel, const Op& op, const std::vector<Tensor>& inputs) {
  SCOPED_TRACE(op.attributes + to_string(inputs[0].extents()) + to_string(inputs[1].extents()));
  EXPECT_EQ(launches_of(op, inputs).names.back(), kernel);
  EXPECT_TRUE(devices_agree(op, inputs));
  EXPECT_TRUE(devices_agree(copying(op), inputs));
}

TEST(ScatterND, AppliesDuplicatesAsASerialLoopWould) {
  const std::vector inputs = {floats({3}, {1, 2, 3}), ints({3, 1}, {0, -3, 2}),
                              floats({3}, {5, 4, -1})};
  EXPECT_TRUE(gives(scatter_nd("none"), inputs, {floats({3}, {4, 2, -1})}));
  EXPECT_TRUE(gives(scatter_nd("add"), inputs, {floats({3}, {10, 2, 2})}));
  EXPECT_TRUE(gives(scatter_nd("mul"), inputs, {floats({3}, {20, 2, -3})}));
  EXPECT_TRUE(gives(scatter_nd("min"), inputs, {floats({3}, {1, 2, -1})}));
  EXPECT_TRUE(gives(scatter_nd("max"), inputs, {floats({3}, {5, 2, 3})}));
}

TEST(ScatterND, ExtremesPropagateNanAndOrderZeros) {
  const float nan = bits_as<float>(0x7fffffffu);
  const std::vector inputs = {floats({1, 5}, {0.0, -0.0, -NAN, 1, NAN}), ints({1, 1}, {0}),
                              floats({1, 5}, {-0.0, 0.0, 1, NAN, 1})};
  for (const Tuning& tuning : {Tuning{}, kNoOwners}) {
    EXPECT_TRUE(gives(scatter_nd("max", tuning), inputs, {floats({1, 5}, {0, 0, nan, nan, nan})}));
    EXPECT_TRUE(
        gives(scatter_nd("min", tuning), inputs, {floats({1, 5}, {-0.0, -0.0, nan, nan, nan})}));
    EXPECT_TRUE(gives(scatter_nd("add", tuning), inputs, {floats({1, 5}, {0, 0, nan, nan, nan})}));
  }
}

TEST(ScatterND, ReducesBoolsAndStrings) {
  const std::vector bools = {make(kBool, {3}, {1, 1, 0}), ints({3, 1}, {0, 1, 2}),
                             make(kBool, {3}, {1, 0, 0})};
  EXPECT_TRUE(gives(scatter_nd("add"), bools, {make(kBool, {3}, {1, 1, 0})}));
  EXPECT_TRUE(gives(scatter_nd("mul"), bools, {make(kBool, {3}, {1, 0, 0})}));
  const auto words = [](const char* a, const char* b) {
    return Tensor::of<std::string>({2}, {a, b});
  };
  const std::vector strings = {words("a", "b"), ints({2, 1}, {1, 1}), words("c", "d")};
  EXPECT_TRUE(gives(scatter_nd("none"), strings, {words("a", "d")}, {}, /*cpu_only=*/true));
  EXPECT_TRUE(gives(scatter_nd("add"), strings, {words("a", "bcd")}, {}, /*cpu_only=*/true));
}

TEST(ScatterND, ReducesEveryTypeInEveryRegime) {
  for (const DType type : {kBool, kInt8, kUint8, kInt16, kUint16, kInt32, kUint32, kInt64, kUint64,
                           kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64, kComplex128})
    for (const std::string reduction : {"none", "add", "mul", "min", "max"}) {
      if ((type == kComplex64 || type == kComplex128) && (reduction == "min" || reduction == "max"))
        continue;
      for (const Tuning& tuning : {Tuning{}, kNoOwners, kOnlySorting})
        for (const int64_t width : {3, 8})
          EXPECT_TRUE(
              devices_agree(scatter_nd(reduction, tuning), row_updates(type, 7, width, 60, 2)))
              << dtype_name(type) << " " << reduction << " " << width;
    }
}

TEST(ScatterND, TheCpusVectorsRoundEdgeValuesAsTheReferenceDoes) {
  for (const DType type : {kFloat16, kBFloat16, kFloat32})
    for (const char* reduction : {"add", "mul", "min", "max"})
      for (const auto draw : {random_edges, random_bits}) {
        const std::vector inputs = {draw(type, {60, 37}, 1), random_whole(kInt64, {60, 1}, 0, 59),
                                    draw(type, {60, 37}, 2)};
        const Op op = scatter_nd(reduction);
        const Tensor expected = run(Target::kReference, op, inputs)[0];
        on_each_instruction_set([&] {
          EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], expected))
              << dtype_name(type) << " " << reduction;
        });
      }
}

TEST(ScatterND, TheCpusThreadsKeepTheOrderOfWideRows) {
  const std::vector inputs = row_updates(kFloat32, 100, 200, 500, 99);
  for (const Op& op : {scatter_nd("none"), scatter_nd("add")})
    EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0]));
}

TEST(ScatterND, TheCpuAddsHistogramsAsTheReferenceDoes) {
  const Op by_lines{"ScatterElements", "axis = 1, reduction = \"add\""};
  const auto expect_same = [](const Op& op, const std::vector<Tensor>& inputs) {
    EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0]))
        << op.name << " " << dtype_name(inputs[0].type());
  };
  for (const DType type : {kFloat32, kFloat64, kInt32, kInt64}) {
    expect_same(scatter_nd("add"), row_updates(type, 50, 1, 1003, 50));
    for (const int64_t lines : {700, 699})
      expect_same(by_lines,
                  {random_edges(type, {700, 9}, 1), random_whole(kInt32, {lines, 21}, -9, 8),
                   random_edges(type, {lines, 21}, 2)});
  }
  std::vector inputs = {values(kFloat32, {700, 9}, 1), random_whole(kInt64, {700, 21}, -9, 8),
                        values(kFloat32, {700, 21}, 2)};
  inputs[1].mutable_values<int64_t>()[45] = 9;
  inputs[1].mutable_values<int64_t>()[14000] = -10;
  EXPECT_TRUE(fails_with(by_lines, inputs, "index 9 at position 45"));
}

TEST(ScatterND, TakesOneLaunchForAFewThousandUpdates) {
  const std::pair<const char*, int64_t> limits[] = {{"none", 4096}, {"max", 4096}, {"add", 16384}};
  for (const auto& [reduction, most] : limits) {
    const std::vector inputs = row_updates(kFloat32, 900, 2, most, 400);
    const Op op = copying(scatter_nd(reduction));
    EXPECT_EQ(launches_of(op, inputs).names, Names{"scatter_owned"});
    EXPECT_TRUE(devices_agree(op, inputs));
    const std::vector more = row_updates(kFloat32, 900, 2, most + 1, 400);
    EXPECT_FALSE(launches_of(op, more).has("scatter_owned"));
    EXPECT_TRUE(devices_agree(op, more));
  }
}

TEST(ScatterND, SplitsWideRowsAmongBlocks) {
  for (const char* reduction : {"none", "add"}) {
    expect_regime("scatter_owned", scatter_nd(reduction), row_updates(kFloat32, 3, 17001, 4, 2));
    expect_regime("scatter_owned", scatter_nd(reduction, {{"scatter_max_owned_copy_bytes", 0}}),
                  row_updates(kFloat32, 9, 1100, 30, 4));
  }
}

TEST(ScatterND, AddsInOrderToHotAndColdRows) {
  expect_regime("scatter_owned", scatter_nd("add"), row_updates(kFloat32, 1, 1, 5000, 1));
  for (const int64_t count : {3072, 3073, 10000})
    for (const int64_t reach : {1, 70, 35000}) {
      const std::vector inputs = row_updates(kFloat32, 2 * reach, 1, count, reach);
      // In place, a few updates to many rows are not worth a pass over them all.
      const bool is_sparse = 2 * reach > 16 * count;
      expect_regime(is_sparse ? "scatter_buckets" : "scatter_sums", scatter_nd("add", kNoOwners),
                    inputs);
      expect_regime("scatter_buckets", scatter_nd("add", kNoOwnersOrSums), inputs);
      expect_regime("scatter_segmented_reduce", scatter_nd("add", kOnlySorting), inputs);
    }
  expect_regime("scatter_segmented_reduce", scatter_nd("add", kNoOwners),
                row_updates(kFloat32, 300, 68, 4000, 150));
}

TEST(ScatterND, SumsNarrowRowsOnChip) {
  Op op = scatter_nd("add", kNoOwners);
  for (const DType type : {kFloat16, kBFloat16, kFloat32}) {
    expect_regime("scatter_sums", op, row_updates(type, 1001, 3, 2000, 500));
    // A NaN that no update reaches keeps its bits.
    expect_regime("scatter_sums", op,
                  {random_edges(type, {600}, 1), random_whole(kInt64, {400, 1}, 0, 599),
                   random_edges(type, {400}, 2)});
  }

  // Sorted targets give a bucket long pieces of a few tiles, and nothing of the rest.
  std::vector inputs = row_updates(kFloat32, 20, 1, 20000, 10);
  std::ranges::sort(inputs[1].mutable_values<int64_t>());
  expect_regime("scatter_sums", op, inputs);

  // The buckets grow in number until their shares fit.
  op.tuning["scatter_max_summed_bytes"] = 64;
  expect_regime("scatter_sums", op, row_updates(kFloat32, 500, 1, 900, 250));
  EXPECT_TRUE(launches_of(op, row_updates(kFloat32, 255 * 16, 1, 900, 1)).has("scatter_sums"));
  EXPECT_FALSE(launches_of(op, row_updates(kFloat32, 255 * 16 + 1, 1, 900, 1)).has("scatter_sums"));
}

// A bucket's block takes 512 tiles at a time. It is slow on gpusim, so it runs only with
// --gtest_also_run_disabled_tests.
TEST(ScatterND, DISABLED_AddsMillionsOfUpdatesInOrder) {
  const std::vector inputs = row_updates(kFloat32, 100000, 1, 513 * 4096 + 5, 50000);
  EXPECT_EQ(launches_of(scatter_nd("add"), inputs).names.back(), "scatter_sums");
  EXPECT_TRUE(devices_agree(scatter_nd("add"), inputs));
}

TEST(ScatterND, LetsTheLastUpdateWinInEveryRegime) {
  for (const int64_t width : {1, 5, 128}) {
    expect_regime("scatter_tiles", scatter_nd("none", kNoOwners),
                  row_updates(kFloat32, 90, width, 300, 45));
    for (const int64_t rows : {600, 601}) {  // A table by row, and then a hash table.
      Op op = scatter_nd("none", kNoOwnersOrTiles);
      expect_regime("scatter_winners", op, row_updates(kFloat32, rows, width, 300, 200));
      op.tuning["max_32_bit_span"] = 0;
      op.misaligned = {0, 2};
      expect_regime("scatter_winners", op, row_updates(kFloat32, rows, width, 300, 200));
    }
  }
}

TEST(ScatterND, WritesKnownDistinctRowsDirectly) {
  Op op = scatter_nd("none", kNoOwners);
  op.constants = {1};
  const Tensor data = values(kFloat32, {4, 4}, 1), updates = values(kFloat32, {3, 4}, 2);
  expect_regime("scatter_distinct", op, {data, ints({3, 1}, {2, 0, -1}), updates});
  expect_regime("scatter_tiles", op, {data, ints({3, 1}, {3, 0, -1}), updates});
}

TEST(ScatterElements, ScattersAlongAnyAxis) {
  EXPECT_TRUE(
      gives({"ScatterElements", "axis = 1"},
            {floats({2, 3}, {1, 2, 3, 4, 5, 6}), ints({2, 1}, {-1, 0}), floats({2, 1}, {8, 9})},
            {floats({2, 3}, {1, 2, 8, 9, 5, 6})}));
  const std::vector inputs = {values(kInt32, {6, 5, 7}, 1), random_whole(kInt32, {6, 4, 7}, -5, 4),
                              values(kInt32, {6, 4, 7}, 2)};
  for (const int axis : {0, 1, 2})
    for (const char* reduction : {"none", "add", "mul"})
      for (const Tuning& tuning : {Tuning{}, kNoOwners})
        EXPECT_TRUE(devices_agree(
            {.name = "ScatterElements",
             .attributes = fmt::format("axis = {}, reduction = \"{}\"", axis, reduction),
             .tuning = tuning},
            inputs));
}

TEST(ScatterElements, TakesOneLaunchForABatchOfVocabularies) {
  const auto inputs = [](int64_t batch, int64_t words) {
    return std::vector{random_bits(kFloat16, {batch, words}),
                       random_whole(kInt64, {batch, words}, 0, words - 1),
                       random_bits(kFloat16, {batch, words}, 2)};
  };
  Op op{"ScatterElements", "axis = 1"};
  EXPECT_EQ(launches_of(op, inputs(4, 32768)).names, Names{"scatter_tiles"});
  EXPECT_TRUE(launches_of(op, inputs(1, 50257)).has("scatter_winners"));
  op.tuning["scatter_max_tile_rows"] = 700;
  expect_regime("scatter_tiles", op, inputs(3, 2000));
}

// Each reduction and tuning leads to another kernel.
std::vector<Op> one_op_per_regime() {
  return {scatter_nd("none"),
          scatter_nd("add"),
          scatter_nd("none", kNoOwners),
          scatter_nd("none", kNoOwnersOrTiles),
          scatter_nd("max", kNoOwners),
          scatter_nd("add", kNoOwners),
          scatter_nd("add", kNoOwnersOrSums),
          scatter_nd("add", kOnlySorting)};
}

TEST(ScatterND, NeedsNoWaitForSizesOnTheDevice) {
  const std::vector<DeviceSized> cases[] = {
      {{1, 0, 0}, {2, 0, 0}}, {{1, 0, 77}, {2, 0, 77}}, {{0, 0, 11}}, {{0, 1, 3}, {2, 1, 3}}};
  const std::vector inputs = row_updates(kFloat32, 40, 4, 3100, 10);
  for (Op op : one_op_per_regime())
    for (const std::vector<DeviceSized>& sized : cases) {
      op.device_sized = sized;
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
      EXPECT_TRUE(devices_agree(op, inputs)) << op.attributes << " " << sized[0].keep;
    }
}

TEST(ScatterND, ReportsTheFirstBadIndexInEveryRegime) {
  for (const Op& op : one_op_per_regime())
    for (const Extents& data : {Extents{3, 2}, {3, 0}, {0, 2}})
      EXPECT_TRUE(fails_with(op,
                             {values(kFloat32, data, 1), ints({4, 1}, {-4, 0, INT64_MAX, 1}),
                              values(kFloat32, {4, data[1]}, 2)},
                             "index -4 at position 0"));
}

TEST(ScatterND, RefusesWhatHasNoMeaning) {
  EXPECT_TRUE(fails_with(scatter_nd("none"),
                         {floats({2}, {1, 2}), ints({1, 1}, {0}), floats({2}, {1, 2})},
                         "need [1]"));
  EXPECT_TRUE(fails_with(scatter_nd("mean"), row_updates(kFloat32, 2, 2, 1, 1), "'mean'"));
  EXPECT_TRUE(fails_with(scatter_nd("max"), row_updates(kComplex64, 2, 2, 1, 1), "complex64"));
}

TEST(ScatterND, CopiesAWeightAndOverwritesDeadDataInEveryRegime) {
  for (const Op& op : one_op_per_regime()) {
    EXPECT_TRUE(devices_agree(copying(op), row_updates(kFloat32, 40, 48, 30, 15)));
    const Text model = on_dead_data("ScatterND <" + op.attributes + ">", op.tuning);
    const std::vector inputs = row_updates(kFloat32, 400, 48, 300, 150);
    EXPECT_FALSE(launches_of(model, inputs).has("copy"));
    EXPECT_TRUE(devices_agree(model, inputs)) << op.attributes;
  }
}

TEST(ScatterND, InPlaceMovesOnlyTheUpdates) {
  if (!gpusim::active()) GTEST_SKIP() << "needs gpusim's counters";
  const std::vector inputs = row_updates(kFloat32, 1000, 256, 40, 500);
  for (const Tuning& tuning : {Tuning{}, kNoOwners}) {
    gpusim::reset_counters();
    run(Target::kCuda, on_dead_data("ScatterND", tuning), inputs);
    const gpusim::Counters counters = gpusim::read_counters();
    const double by_neg = 2.0 * inputs[0].bytes();
    const double moved = counters.global_read_bytes + counters.global_write_bytes - by_neg;
    EXPECT_GE(moved, inputs[2].bytes());
    EXPECT_LE(moved, 1.1 * 2 * inputs[2].bytes());
  }
}

TEST(TensorScatter, WritesFromEachSamplesIndex) {
  const Tensor cache = floats({2, 3}, {1, 2, 3, 4, 5, 6}), update = floats({2, 2}, {7, 8, 9, 0});
  const Op linear{"TensorScatter", "axis = 1"},
      circular{"TensorScatter", "axis = 1, mode = \"circular\""};
  EXPECT_TRUE(gives(linear, {cache, update}, {floats({2, 3}, {7, 8, 3, 9, 0, 6})}));
  EXPECT_TRUE(gives(linear, {cache, update, list({1, 0})}, {floats({2, 3}, {1, 7, 8, 9, 0, 6})}));
  EXPECT_TRUE(
      gives(circular, {cache, update, list({5, -2})}, {floats({2, 3}, {8, 2, 7, 4, 9, 0})}));
  EXPECT_TRUE(fails_with(linear, {cache, update, list({1, 2})}, "value 2 at position 1"));
  EXPECT_TRUE(fails_with(linear, {update, cache}, "does not fit"));
}

TEST(TensorScatter, TakesOneLaunchWithOrWithoutTheCopy) {
  const Op in_place{"TensorScatter", "mode = \"circular\""};
  for (const int64_t width : {3, 64}) {
    const std::vector inputs = {values(kFloat32, {3, 4, 20, width}, 1),
                                values(kFloat32, {3, 4, 6, width}, 2), list({0, 17, 45})};
    for (const Op& op : {in_place, copying(in_place)}) {
      EXPECT_EQ(launches_of(op, inputs).names, Names{"cache_update"});
      EXPECT_TRUE(devices_agree(op, inputs));
    }
  }
}

}  // namespace
}  // namespace winnow::test
