#include "tests/gpusim/counters.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

using enum DType;
using Names = std::vector<std::string>;

const Tensor kGrid = floats({3, 2}, {1, 2, 3, 4, 5, 6});

Tensor indices_below(int64_t length, Extents extents, DType type = kInt64) {
  return random_whole(type, std::move(extents), -length, length - 1);
}

// The op must take `kernel` and nothing else, and agree with the reference at both offset widths.
void expect_regime(const std::string& kernel, Op op, const std::vector<Tensor>& inputs) {
  SCOPED_TRACE(to_string(inputs[0].extents()) + to_string(inputs[1].extents()));
  EXPECT_EQ(launches_of(op, inputs).names, Names{kernel});
  EXPECT_TRUE(devices_agree(op, inputs));
  op.tuning["max_32_bit_span"] = 0;
  op.tuning["index_blocks_per_multiprocessor"] = 1;
  EXPECT_TRUE(devices_agree(op, inputs));
}

TEST(Gather, PicksAlongEitherAxisAndWrapsNegativeIndices) {
  EXPECT_TRUE(gives({"Gather"}, {kGrid, list({-1, 0})}, {floats({2, 2}, {5, 6, 1, 2})}));
  EXPECT_TRUE(gives({"Gather", "axis = -1"}, {kGrid, scalar(1)}, {floats({3}, {2, 4, 6})}));
}

TEST(Gather, MovesStrings) {
  EXPECT_TRUE(gives({"Gather"}, {Tensor::of<std::string>({2}, {"a", "bc"}), list({1, 1, 0})},
                    {Tensor::of<std::string>({3}, {"bc", "bc", "a"})}, {}, /*cpu_only=*/true));
}

TEST(GatherND, TakesTuplesWithinEachBatch) {
  EXPECT_TRUE(gives({"GatherND"}, {kGrid, ints({2, 2}, {2, 0, 0, -1})}, {floats({2}, {5, 2})}));
  EXPECT_TRUE(gives({"GatherND", "batch_dims = 1"}, {kGrid, ints({3, 1}, {1, 0, 1})},
                    {floats({3}, {2, 3, 6})}));
}

TEST(GatherElements, TakesIndicesSmallerThanTheData) {
  const Tensor cube = floats({2, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  EXPECT_TRUE(gives({"GatherElements", "axis = 1"}, {cube, ints({2, 1, 2}, {1, 0, 0, -1})},
                    {floats({2, 1, 2}, {3, 1, 6, 10})}));
  for (const int axis : {0, 1, 2, 3})
    EXPECT_TRUE(
        devices_agree({"GatherElements", "axis = " + std::to_string(axis)},
                      {random_bits(kFloat16, {5, 6, 7, 30}), indices_below(5, {4, 6, 3, 29})}));
}

TEST(Gather, ChoosesItsKernelByRowBytes) {
  const std::pair<int64_t, const char*> regimes[] = {
      {1, "gather_rows"},        {6, "gather_rows"},        {8, "gather_rows"},
      {15, "gather_rows"},       {16, "gather_rows"},       {18, "gather_rows"},
      {127, "gather_rows"},      {128, "gather_wide_rows"}, {129, "gather_wide_rows"},
      {136, "gather_wide_rows"}, {144, "gather_wide_rows"}, {513, "gather_wide_rows"},
      {9008, "gather_wide_rows"}};
  for (const auto& [bytes, kernel] : regimes)
    expect_regime(
        kernel, {"Gather", "axis = 1"},
        {random_bits(kUint8, {2, 9, bytes}), indices_below(9, {3 + 3000 / bytes}, kInt32)});
}

TEST(GatherND, SharesGathersKernels) {
  const Tensor tuples = indices_below(4, {3, 41, 2});
  const Op op{"GatherND", "batch_dims = 1"};
  expect_regime("gather_rows", op, {random_bits(kInt16, {3, 4, 5}), tuples});
  expect_regime("gather_rows", op, {random_bits(kComplex128, {3, 4, 5}), tuples});
  expect_regime("gather_wide_rows", op, {random_bits(kFloat32, {3, 4, 5, 132}), tuples});
}

TEST(GatherND, ReadsTuplesOfAnyDepthFromAnyAlignment) {
  const Tensor data = random_bits(kFloat32, {4, 4, 4, 4});
  for (const int64_t depth : {2, 3, 4}) {
    for (const Op& op : {Op{"GatherND"}, Op{.name = "GatherND", .misaligned = {1}}}) {
      Tensor tuples = indices_below(4, {300, depth});
      EXPECT_TRUE(devices_agree(op, {data, tuples})) << depth;
      tuples.mutable_values<int64_t>()[200 * depth + 1] = 4;
      tuples.mutable_values<int64_t>()[201 * depth] = -5;
      EXPECT_TRUE(
          fails_with(op, {data, tuples}, "index 4 at position " + std::to_string(200 * depth + 1)));
    }
  }
}

TEST(Gather, StagesShortLinesThatArePickedOften) {
  const Op op{
      .name = "Gather", .attributes = "axis = 1", .tuning = {{"gather_min_staged_blocks", 3}}};
  const Tensor data = random_bits(kFloat32, {3, 700});
  expect_regime("gather_rows", op, {data, indices_below(700, {2047})});
  expect_regime("gather_staged", op, {data, indices_below(700, {2048})});
  Op elements = op;
  elements.name = "GatherElements";
  expect_regime("gather_staged", elements, {data, indices_below(700, {3, 4500})});
  elements.tuning["gather_max_staged_bytes"] = 2799;
  expect_regime("gather_rows", elements, {data, indices_below(700, {3, 4500})});
}

TEST(Gather, StagesSeveralLinesThatShareTheirIndices) {
  Op op{.name = "Gather",
        .attributes = "axis = 1",
        .tuning = {{"gather_min_staged_blocks", 1}, {"gather_min_staged_picks", 1}}};
  for (const DType type : {kUint8, kFloat32, kInt64})
    for (const int64_t length : {96, 101})
      expect_regime("gather_staged", op,
                    {random_bits(type, {23, length}), indices_below(length, {70})});
  const Tensor data = random_bits(kFloat32, {23, 100});
  expect_regime("gather_rows", op, {data, indices_below(100, {24})});
  expect_regime("gather_staged", op, {data, indices_below(100, {25})});
  EXPECT_TRUE(
      fails_with(op, {random_bits(kFloat32, {23, 4}), list({0, 4, 5})}, "index 4 at position 1"));
  op.device_sized = {{0, 0, 13}, {0, 1, 77}, {1, 0, 50}};
  EXPECT_TRUE(devices_agree(op, {data, indices_below(77, {70})}));
}

TEST(Gather, ReadsMisalignedData) {
  for (const int64_t width : {1, 8, 256})
    EXPECT_TRUE(devices_agree({.name = "Gather", .misaligned = {0, 1}},
                              {random_bits(kFloat16, {20, width}), indices_below(20, {70})}));
}

TEST(Gather, MatchesTheReferenceWhereTheCpuPrefetches) {
  const auto expect_same = [](const Op& op, const std::vector<Tensor>& inputs) {
    EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0]))
        << to_string(inputs[0].extents());
  };
  for (const int64_t width : {16, 17, 132, 2100})
    expect_same({"Gather"},
                {random_bits(kFloat32, {70000 / width, width}), indices_below(33, {700})});
  expect_same({"Gather", "axis = 1"},
              {random_bits(kFloat32, {70, 1000}), indices_below(999, {90})});
}

TEST(Gather, IsAViewOfKnownConsecutiveRows) {
  const Op op{.name = "Gather", .constants = {1}};
  for (const Tensor& indices : {scalar(-1), list({1, 2})}) {
    EXPECT_FALSE(launches_of(op, {kGrid, indices}).has("gather_rows"));
    EXPECT_TRUE(devices_agree(op, {kGrid, indices}));
  }
  EXPECT_TRUE(gives(op, {kGrid, list({-1, 0})}, {floats({2, 2}, {5, 6, 1, 2})}));
  EXPECT_TRUE(fails_with(op, {kGrid, list({2, 3})}, "index 3 at position 1"));
}

TEST(Gather, NeedsNoWaitForSizesOnTheDevice) {
  for (const int64_t width : {1, 4, 128}) {
    const std::vector inputs = {random_bits(kFloat32, {30, 12, width}), indices_below(7, {50})};
    for (const DeviceSized sized :
         {DeviceSized{1, 0, 0}, {1, 0, 33}, {0, 0, 0}, {0, 0, 9}, {0, 1, 7}}) {
      const Op op{.name = "Gather", .attributes = "axis = 1", .device_sized = {sized}};
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
      EXPECT_TRUE(devices_agree(op, inputs)) << width << " " << sized.input << " " << sized.axis;
    }
  }
}

TEST(Gather, ReportsTheFirstBadIndexEvenForAnEmptyOutput) {
  const Tensor indices = list({0, -4, INT64_MIN, 3});
  for (const Extents& extents : {Extents{2, 3, 1}, {2, 3, 200}, {0, 3, 2}, {2, 3, 0}})
    EXPECT_TRUE(fails_with({"Gather", "axis = 1"}, {random_bits(kFloat32, extents), indices},
                           "index -4 at position 1"));
  EXPECT_TRUE(fails_with({"Gather"}, {floats({0, 2}, {}), list({0})}, "axis of length 0"));
  EXPECT_TRUE(
      fails_with({.name = "Gather", .device_sized = {{0, 0, 2}}}, {kGrid, list({2})}, "length 2"));
  EXPECT_TRUE(fails_with({"GatherND"}, {kGrid, ints({2, 2}, {2, 1, 0, 2})}, "position 3"));
}

TEST(Gather, RefusesShapesThatDoNotFit) {
  EXPECT_TRUE(fails_with({"Gather", "axis = 2"}, {kGrid, list({0})}, "axis 2"));
  EXPECT_TRUE(fails_with({"GatherND"}, {kGrid, list({0, 0, 0})}, "tuples of 3"));
  EXPECT_TRUE(fails_with({"GatherND", "batch_dims = 1"}, {kGrid, ints({1, 1}, {0})}, "differ"));
  EXPECT_TRUE(fails_with({"GatherElements"}, {kGrid, ints({1, 3}, {0, 0, 0})}, "longer"));
}

// Only the pages that are touched take memory.
TEST(Gather, ReadsPastTwoToThe31OnTheCpu) {
  constexpr int64_t kRow = 1 << 16, kRows = (1 << 15) + 2, kFar = kRow * kRows - 3;
  Tensor data(kUint8, {kRows * kRow});
  data.mutable_values<uint8_t>()[5] = 7;
  data.mutable_values<uint8_t>()[kFar] = 9;
  const Tensor rows = data.view({kRows, kRow}), both = make(kUint8, {2}, {9, 7});
  const auto picks = [](const Op& op, const std::vector<Tensor>& inputs, const Tensor& expected) {
    return gives(op, inputs, {expected}, {}, /*cpu_only=*/true);
  };
  EXPECT_TRUE(picks({"Gather"}, {data, list({kFar, 5})}, both));
  EXPECT_TRUE(picks({"Gather"}, {data, make(kInt32, {1}, {-3})}, both.view({1})));
  EXPECT_TRUE(picks({"GatherElements"}, {data, list({-3, 5})}, both));
  EXPECT_TRUE(picks({"GatherND"}, {rows, ints({2, 2}, {kRows - 1, kRow - 3, 0, 5})}, both));
}

// It writes 2 GB, so it runs only with --gtest_also_run_disabled_tests.
TEST(Gather, DISABLED_WritesPastTwoToThe31OnTheCpu) {
  constexpr int64_t kRow = 1 << 16, kRows = (1 << 15) + 2;
  const Tensor data = random_bits(kUint8, {7, kRow}), indices = random_whole(kInt64, {kRows}, 0, 6);
  for (const Target target : {Target::kReference, Target::kCpu}) {
    const Tensor output = run(target, Op{"Gather"}, {data, indices})[0];
    for (int64_t row = 0; row < kRows; ++row)
      ASSERT_TRUE(same(output.view({kRow}, row * kRow),
                       data.view({kRow}, indices.values<int64_t>()[row] * kRow)));
  }
}

TEST(Gather, MovesLittleMoreThanItsWideRows) {
  if (!gpusim::active()) GTEST_SKIP() << "needs gpusim's counters";
  for (const int64_t width : {128, 132, 2048}) {
    const Tensor indices = indices_below(50, {100});
    gpusim::reset_counters();
    const Tensor output =
        run(Target::kCuda, Op{"Gather"}, {random_bits(kFloat32, {50, width}), indices})[0];
    const gpusim::Counters counters = gpusim::read_counters();
    const double moved = counters.global_read_bytes + counters.global_write_bytes;
    EXPECT_GE(moved, 2.0 * output.bytes());
    EXPECT_LE(moved, 1.1 * (2 * output.bytes() + indices.bytes())) << width;
  }
}

}  // namespace
}  // namespace winnow::test
