#include <fmt/format.h>

#include <limits>

#include "core/elements.h"
#include "tests/gpusim/counters.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

using Tuning = std::map<std::string, int64_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Op cumsum(int exclusive = 0, int reverse = 0, Tuning tuning = {}) {
  return {.name = "CumSum",
          .attributes = fmt::format("exclusive = {}, reverse = {}", exclusive, reverse),
          .tuning = std::move(tuning)};
}

// Sums of these are exact in float, so every order of additions gives the reference's bits.
Tensor small_wholes(DType type, const Extents& extents) {
  return random_whole(type, extents, type == DType::kUint32 || type == DType::kUint64 ? 0 : -9, 9);
}

TEST(CumSum, EachModeSumsItsOwnPart) {
  const std::vector<Tensor> inputs = {ints({4}, {3, 0, 4, 1}), scalar(0)};
  EXPECT_TRUE(gives(cumsum(0, 0), inputs, {list({3, 3, 7, 8})}));
  EXPECT_TRUE(gives(cumsum(1, 0), inputs, {list({0, 3, 3, 7})}));
  EXPECT_TRUE(gives(cumsum(0, 1), inputs, {list({8, 5, 5, 1})}));
  EXPECT_TRUE(gives(cumsum(1, 1), inputs, {list({5, 5, 1, 0})}));
}

TEST(CumSum, KeepsInfinitiesAndSignedZerosInPlace) {
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    const Tensor x = make(type, {5}, {-0.0, -0.0, 1, kInfinity, 2});
    EXPECT_TRUE(
        gives(cumsum(), {x, scalar(0)}, {make(type, {5}, {-0.0, -0.0, 1, kInfinity, kInfinity})}));
    EXPECT_TRUE(gives(cumsum(1), {x, scalar(0)}, {make(type, {5}, {0, 0, 0, 1, kInfinity})}));
  }
}

TEST(CumSum, IntegersWrapAndHalvesAccumulateInFloat) {
  EXPECT_TRUE(gives(cumsum(), {make(DType::kInt32, {2}, {2147483647, 2}), scalar(0)},
                    {make(DType::kInt32, {2}, {2147483647, -2147483647})}));
  EXPECT_TRUE(gives(cumsum(), {make(DType::kFloat16, {5}, {2048, 1, 1, 1, 1}), scalar(0)},
                    {make(DType::kFloat16, {5}, {2048, 2048, 2050, 2052, 2052})}));
}

// A row of two has only one order of additions, so only the rounding could differ.
TEST(CumSum, RoundsHalvesAlikeOnEachDevice) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16}) {
    EXPECT_TRUE(devices_agree(cumsum(), {random_edges(type, {1000, 2}), scalar(1)}));
    EXPECT_TRUE(devices_agree(cumsum(), {random_real(type, {1000, 2}, -9, 9), scalar(1)}));
  }
}

TEST(CumSum, TakesEmptyTensorsAndRefusesABadAxis) {
  for (const Extents& extents : {Extents{0, 3}, Extents{3, 0}})
    EXPECT_TRUE(gives(cumsum(), {floats(extents, {}), scalar(1)}, {floats(extents, {})}));
  EXPECT_TRUE(fails_with(cumsum(), {floats({1}, {1}), scalar(1)}, "axis 1"));
}

TEST(CumProd, ExclusiveStartsFromOne) {
  const Op op{.name = "CumProd", .attributes = "exclusive = 1, reverse = 1", .opset = 26};
  EXPECT_TRUE(gives(op, {list({2, 3, 4}), scalar(0)}, {list({12, 4, 1})}, {}, /*cpu_only=*/true));
}

struct Regime {
  const char* launch;
  Extents extents;  // [outer, length, inner].
  Tuning tuning;
};

const Regime kRegimes[] = {
    {"cumsum_rows", {37, 43, 1}},          {"cumsum_rows", {2, 8191, 1}},
    {"cumsum_single_pass", {2, 16391, 1}}, {"cumsum_columns", {3, 19, 24}},
    {"cumsum_columns", {3, 19, 7}},        {"cumsum_column_tiles", {3, 100, 5}},
    {"cumsum_single_pass", {1, 1300, 33}}, {"cumsum_single_pass", {2, 2100, 3}},
};

TEST(CumSum, EachRegimeMatchesTheReferenceInEachMode) {
  for (const auto& [launch, extents, tuning] : kRegimes) {
    const std::vector<Tensor> inputs = {small_wholes(DType::kFloat32, extents), scalar(1)};
    EXPECT_TRUE(launches_of(cumsum(0, 0, tuning), inputs).has(launch)) << to_string(extents);
    for (const int mode : {0, 1, 2, 3})
      EXPECT_TRUE(devices_agree(cumsum(mode % 2, mode / 2, tuning), inputs))
          << to_string(extents) << " mode " << mode;
  }
}

TEST(CumSum, EachRegimeMatchesTheReferenceInEachType) {
  int mode = 0;
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat64, DType::kInt32,
                           DType::kUint32, DType::kInt64, DType::kUint64}) {
    for (const auto& [launch, extents, tuning] : kRegimes) {
      ++mode;
      EXPECT_TRUE(devices_agree(cumsum(mode % 2, mode / 2 % 2, tuning),
                                {small_wholes(type, extents), scalar(1)}))
          << dtype_name(type) << to_string(extents);
    }
  }
}

TEST(CumSum, MatchesTheReferenceAroundEachBoundary) {
  const Regime cases[] = {
      {"cumsum_rows", {300, 1, 1}},
      {"cumsum_rows", {300, 12, 1}},
      {"cumsum_rows", {70, 64, 1}},
      {"cumsum_rows", {3, 512, 1}},
      {"cumsum_rows", {3, 513, 1}},
      {"cumsum_rows", {1, 4097, 1}},
      {"cumsum_rows", {1, 8192, 1}},
      {"cumsum_single_pass", {1, 8193, 1}},
      {"cumsum_single_pass", {2, 8200, 1}, {{"cumsum_many_rows", 3}}},
      {"cumsum_rows", {3, 8200, 1}, {{"cumsum_many_rows", 3}}},
      {"cumsum_columns", {1, 64, 32}},
      {"cumsum_column_tiles", {1, 65, 32}},
      {"cumsum_columns", {1, 65, 32}, {{"cumsum_many_columns_bytes", 128}}},
      {"cumsum_column_tiles", {1, 256, 32}},
      {"cumsum_single_pass", {1, 257, 32}},
      // Groups of 32 tiles of a row, and three levels of groups of 4 tiles of columns.
      {"cumsum_single_pass", {1, 34 * 8192 + 1, 1}},
      {"cumsum_single_pass", {1, 66 * 256, 17}},
  };
  for (const auto& [launch, extents, tuning] : cases) {
    const std::vector<Tensor> inputs = {small_wholes(DType::kFloat32, extents), scalar(1)};
    EXPECT_TRUE(launches_of(cumsum(0, 1, tuning), inputs).has(launch)) << to_string(extents);
    EXPECT_TRUE(devices_agree(cumsum(0, 1, tuning), inputs)) << to_string(extents);
  }
}

TEST(CumSum, TakesAnyExtentFromTheDeviceWithoutAWait) {
  for (const auto& [launch, extents, tuning] : kRegimes) {
    const std::vector<Tensor> inputs = {small_wholes(DType::kInt32, extents), scalar(1)};
    for (const int axis : {0, 1, 2}) {
      for (const int64_t keep : {int64_t{0}, extents[axis] * 2 / 3}) {
        Op op = cumsum(1, 1, tuning);
        op.device_sized = {{0, axis, keep}};
        EXPECT_TRUE(devices_agree(op, inputs)) << to_string(extents) << axis << " keeps " << keep;
        EXPECT_EQ(launches_of(op, inputs).waits, 1) << to_string(extents) << axis;
      }
    }
  }
}

TEST(CumSum, GpuBitsDoNotDependOnAlignment) {
  WINNOW_REQUIRE_GPU();
  for (const auto& [launch, extents, tuning] : kRegimes) {
    const std::vector<Tensor> inputs = {random_real(DType::kFloat32, extents, -1, 1), scalar(1)};
    Op op = cumsum(0, extents[1] % 2, tuning);
    const Tensor aligned = run(Target::kCuda, op, inputs)[0];
    op.misaligned = {0};
    EXPECT_TRUE(same(run(Target::kCuda, op, inputs)[0], aligned)) << to_string(extents);
  }
}

// Aligned rows of whole vectors have a kernel of their own.
TEST(CumSum, PlainRowsGiveTheBitsOfAnyOthers) {
  WINNOW_REQUIRE_GPU();
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kInt64}) {
    for (const Extents& extents : {Extents{9, 1000}, Extents{3, 2048}, Extents{2, 4104}}) {
      Op op = cumsum(0, 0);
      EXPECT_TRUE(devices_agree(op, {small_wholes(type, extents), scalar(1)}));
      if (!is_floating(type)) continue;
      const std::vector<Tensor> inputs = {random_real(type, extents, -1, 1), scalar(1)};
      const Tensor plain = run(Target::kCuda, op, inputs)[0];
      op.misaligned = {0};
      EXPECT_TRUE(same(run(Target::kCuda, op, inputs)[0], plain)) << dtype_name(type);
    }
  }
}

TEST(CumSum, CpuBitsDoNotDependOnWhetherThreadsShareARow) {
  constexpr int64_t kLength = 70001;
  const Tensor rows = random_real(DType::kFloat32, {4, kLength}, -1, 1);
  const Tensor one_row_each = run(Target::kCpu, cumsum(), {rows, scalar(-1)})[0];
  const Tensor shared = run(Target::kCpu, cumsum(), {rows.view({kLength}), scalar(-1)})[0];
  EXPECT_TRUE(same(shared, one_row_each.view({kLength})));
}

TEST(CumSum, LongFloatSumsStayCloseToDouble) {
  const Tensor x = random_real(DType::kFloat32, {200000}, 0, 1);
  const Tensor exact = run(Target::kReference, cumsum(),
                           {make(DType::kFloat64, x.extents(), to_doubles(x)), scalar(0)})[0];
  const Tensor rounded = make(DType::kFloat32, x.extents(), to_doubles(exact));
  EXPECT_TRUE(same(run(Target::kCpu, cumsum(), {x, scalar(0)})[0], rounded, {.relative = 1e-5}));
  WINNOW_REQUIRE_GPU();
  EXPECT_TRUE(same(run(Target::kCuda, cumsum(), {x, scalar(0)})[0], rounded, {.relative = 1e-6}));
}

TEST(CumSum, MovesLittleMoreThanItsCompulsoryBytes) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts bytes";
  for (const DType type : {DType::kFloat32, DType::kFloat16}) {
    for (const Extents& extents :
         {Extents{512, 256, 1}, Extents{16, 8001, 1}, Extents{1, 300000, 1}, Extents{1, 64, 2048},
          Extents{1, 8192, 32}, Extents{1, 50000, 4}}) {
      const Tensor x = small_wholes(type, extents);
      gpusim::reset_counters();
      run(Target::kCuda, cumsum(), {x, scalar(1)});
      const gpusim::Counters counters = gpusim::read_counters();
      const double moved = counters.global_read_bytes + counters.global_write_bytes;
      EXPECT_GE(moved, 2.0 * x.bytes());
      EXPECT_LE(moved, 1.1 * 2 * x.bytes()) << dtype_name(type) << to_string(extents);
    }
  }
}

}  // namespace
}  // namespace winnow::test
