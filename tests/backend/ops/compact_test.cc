// NonZero, Compress and Unique.
#include <limits>

#include "tests/support/harness.h"

namespace winnow::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

const Op kNonZero{.name = "NonZero"};
const Op kTiledNonZero{.name = "NonZero", .tuning = {{"nonzero_one_block_elements", 0}}};

Tensor bools(const std::vector<double>& values) {
  return make(DType::kBool, {std::ssize(values)}, values);
}

Tensor strings(const std::vector<std::string>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

// Pairs of floats or doubles, as complex numbers.
Tensor complex_of(const Tensor& parts) {
  return {parts.type() == DType::kFloat32 ? DType::kComplex64 : DType::kComplex128,
          {parts.size() / 2},
          const_cast<void*>(parts.data()),
          parts.owner()};
}

Op unique(const std::string& attributes = "") { return {"Unique", attributes, 4}; }

TEST(NonZero, GivesOneColumnOfIndicesForEachElement) {
  EXPECT_TRUE(gives(kNonZero, {floats({2, 3}, {0, kNan, -0.0f, -1, 0, 1e-45f})},
                    {ints({2, 3}, {0, 1, 1, 1, 0, 2})}));
  EXPECT_TRUE(gives(kNonZero, {floats({2, 0}, {})}, {ints({2, 0}, {})}));
  EXPECT_TRUE(gives(kNonZero, {scalar(5)}, {ints({0, 1}, {})}));
  EXPECT_TRUE(gives(kNonZero, {strings({"", "a"})}, {ints({1, 1}, {1})}, {}, /*cpu_only=*/true));
}

TEST(NonZero, ASignAloneCountsOnlyInAnInteger) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat64})
    EXPECT_TRUE(gives(kNonZero, {make(type, {2}, {-0.0, 1})}, {ints({1, 1}, {1})}));
  EXPECT_TRUE(gives(kNonZero, {make(DType::kInt8, {2}, {-128, 0})}, {ints({1, 1}, {0})}));
  for (const DType part : {DType::kFloat32, DType::kFloat64})
    EXPECT_TRUE(gives(kNonZero, {complex_of(make(part, {6}, {0, 1, -0.0, -0.0, 1, 0}))},
                      {ints({1, 2}, {0, 2})}));
}

TEST(NonZero, MatchesTheReferenceAtEachSizeAndAlignment) {
  for (const DType type : {DType::kBool, DType::kFloat16, DType::kInt32, DType::kInt64}) {
    for (const Extents& extents : {Extents{33}, Extents{3, 37, 75}}) {
      for (Op op : {kNonZero, kTiledNonZero}) {
        const Tensor x = random_whole(type, extents, 0, 1);
        EXPECT_TRUE(devices_agree(op, {x})) << dtype_name(type) << to_string(extents);
        op.misaligned = {0};
        op.tuning["max_32_bit_span"] = 0;
        EXPECT_TRUE(devices_agree(op, {x})) << dtype_name(type) << to_string(extents);
      }
    }
  }
}

TEST(NonZero, TakesOneLaunchUpTo65536ElementsAndThenTwo) {
  for (const int64_t size : {65536, 65537}) {
    const Tensor x = random_whole(DType::kBool, {size}, 0, 1);
    EXPECT_TRUE(devices_agree(kNonZero, {x}));
    const Launches launches = launches_of(kNonZero, {x});
    EXPECT_EQ(launches.has("nonzero_one_block"), size == 65536);
    EXPECT_EQ(launches.has("nonzero_expand"), size == 65537);
  }
}

TEST(NonZero, TakesExtentsOfSeveralCountsWithoutAWait) {
  const Tensor x = random_whole(DType::kBool, {130, 140}, 0, 1);
  for (Op op : {kNonZero, kTiledNonZero}) {
    for (const int64_t rows : {0, 77}) {
      op.device_sized = {{0, 1, 131}, {0, 0, rows}};
      EXPECT_TRUE(devices_agree(op, {x}));
    }
    op.device_sized.resize(1);
    EXPECT_EQ(launches_of(op, {x}).waits, 1);
  }
}

TEST(Compress, KeepsWhatAShortConditionMarks) {
  const Tensor x = ints({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(gives({"Compress", "axis = -1"}, {x, bools({0, 1})}, {ints({2, 1}, {2, 5})}));
  EXPECT_TRUE(gives({"Compress", "axis = 0"}, {x, bools({0, 0})}, {ints({0, 3}, {})}));
  EXPECT_TRUE(gives(Op{"Compress"}, {x, bools({1, 0, 0, 1, 1})}, {list({1, 4, 5})}));
  EXPECT_TRUE(gives(Op{"Compress"}, {x, bools({})}, {list({})}));
}

TEST(Compress, AConditionMayBeFalseButNotTruePastTheEnd) {
  EXPECT_TRUE(gives(Op{"Compress"}, {list({7}), bools({1, 0})}, {list({7})}));
  EXPECT_TRUE(fails_with(Op{"Compress"}, {list({7}), bools({1, 0, 1})}, "index 2"));
  EXPECT_TRUE(fails_with(Op{"Compress"}, {list({7}), make(DType::kBool, {}, {1})}, "rank 1"));
}

TEST(Compress, TakesItsLengthFromTheDeviceWithoutAWait) {
  const Op op{
      .name = "Compress", .attributes = "axis = 1", .device_sized = {{0, 1, 70}, {1, 0, 70}}};
  const std::vector<Tensor> inputs = {random_bits(DType::kFloat16, {3, 100, 5}),
                                      random_whole(DType::kBool, {100}, 0, 1)};
  EXPECT_TRUE(devices_agree(op, inputs));
  EXPECT_EQ(launches_of(op, inputs).waits, 1);
}

TEST(Unique, OrdersByValueOrByFirstOccurrence) {
  const Tensor x = ints({2, 3}, {2, -1, -1, 4, 3, 4});
  EXPECT_TRUE(gives(
      unique(), {x},
      {list({-1, 2, 3, 4}), list({1, 0, 4, 3}), list({1, 0, 0, 3, 2, 3}), list({2, 1, 1, 2})}));
  EXPECT_TRUE(gives(
      unique("sorted = 0"), {x},
      {list({2, -1, 4, 3}), list({0, 1, 3, 4}), list({0, 1, 1, 2, 3, 2}), list({1, 2, 2, 1})}));
  EXPECT_TRUE(gives(unique(), {list({})}, {list({}), list({}), list({}), list({})}));
}

TEST(Unique, TheFirstZeroAndTheFirstNanStandForAll) {
  EXPECT_TRUE(gives(
      unique(), {floats({5}, {-kNan, -0.0f, kNan, 0, 1})},
      {floats({3}, {-0.0f, 1, -kNan}), list({1, 4, 0}), list({2, 0, 2, 0, 1}), list({2, 1, 2})}));
}

TEST(Unique, ComparesSlicesStringsAndComplexNumbersPartByPart) {
  EXPECT_TRUE(gives(unique("axis = 1"), {ints({2, 3}, {1, 1, 1, 5, 4, 5})},
                    {ints({2, 2}, {1, 1, 4, 5}), list({1, 0}), list({1, 0, 1}), list({1, 2})}, {},
                    /*cpu_only=*/true));
  EXPECT_TRUE(gives(Op{"Unique"}, {strings({"b", "ab", "b", "a"})}, {strings({"a", "ab", "b"})}, {},
                    /*cpu_only=*/true));
  EXPECT_TRUE(gives(Op{"Unique"}, {complex_of(floats({8}, {1, 5, 1, -4, 0, 9, 1, 5}))},
                    {complex_of(floats({6}, {0, 9, 1, -4, 1, 5}))}));
}

TEST(Unique, MatchesTheReferenceForEachTypeAndSize) {
  for (const char* order : {"sorted = 0", "sorted = 1"}) {
    for (const DType type : {DType::kBool, DType::kInt8, DType::kUint16, DType::kFloat16,
                             DType::kFloat32, DType::kInt64, DType::kFloat64})
      EXPECT_TRUE(devices_agree(unique(order), {random_bits(type, {300})})) << dtype_name(type);
    EXPECT_TRUE(devices_agree(unique(order), {random_whole(DType::kInt16, {9000}, -900, 900)}));
  }
}

TEST(Unique, TakesItsLengthFromTheDeviceWithoutAWait) {
  const Tensor x = random_whole(DType::kInt32, {500}, -50, 50);
  for (const int64_t keep : {0, 333}) {
    Op op = unique("sorted = 0");
    op.device_sized = {{0, 0, keep}};
    EXPECT_TRUE(devices_agree(op, {x}));
    EXPECT_EQ(launches_of(op, {x}).waits, 1);
  }
}

}  // namespace
}  // namespace winnow::test
