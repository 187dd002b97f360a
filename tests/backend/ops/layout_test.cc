#include <fmt/format.h>

#include <array>
#include <limits>

#include "tests/gpusim/counters.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

using Names = std::vector<std::string>;
using Tuning = std::map<std::string, int64_t>;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
constexpr DType kFloat = DType::kFloat32;
constexpr DType kEachSize[] = {DType::kUint8, DType::kFloat16, kFloat, DType::kInt64,
                               DType::kComplex128};

// As it comes; and with 64-bit offsets in one block, which then has to loop.
std::vector<Tuning> tunings() { return {{}, {{"max_32_bit_span", 0}, {"layout_max_blocks", 1}}}; }

Tensor texts(Extents extents, const Names& values) {
  return Tensor::of(std::move(extents), values);
}

std::vector<Tensor> slicing(const Tensor& x, int64_t axis, int64_t start, int64_t end,
                            int64_t step = 1) {
  return {x, list({start}), list({end}), list({axis}), list({step})};
}

testing::AssertionResult agree_by(const Names& launches, const Op& op,
                                  const std::vector<Tensor>& inputs) {
  const Names actual = launches_of(op, inputs).names;
  if (actual != launches)
    return testing::AssertionFailure() << "launched " << testing::PrintToString(actual);
  return devices_agree(op, inputs);
}

TEST(Slice, ClampsBoundsAsTheSpecSays) {
  const Tensor x = list({0, 1, 2, 3, 4});
  EXPECT_TRUE(gives({"Slice"}, slicing(x, 0, -4, kMax, 2), {list({1, 3})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(x, -1, kMax, kMin, -2), {list({4, 2, 0})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(x, 0, kMin, kMin, -1), {list({0})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(x, 0, 3, kMax, -1), {list({})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(x, 0, 3, kMin, kMin), {list({3})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(x, 0, kMin, kMax, kMax), {list({0})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(list({}), 0, -1, kMin, -1), {list({})}));
  EXPECT_TRUE(gives({"Slice"}, slicing(texts({3}, {"a", "b", "c"}), 0, 2, 0, -1),
                    {texts({2}, {"c", "b"})}, {}, true));
}

TEST(Slice, IsAViewWhereContiguous) {
  EXPECT_TRUE(agree_by({}, {"Slice"}, slicing(random_bits(kFloat, {1, 9, 5}), 1, 2, 7)));
  EXPECT_TRUE(agree_by({}, {"Transpose", "perm = [1, 0, 2]"}, {random_bits(kFloat, {1, 9, 5})}));
  EXPECT_TRUE(agree_by({}, {"Split", "num_outputs = 2", 2}, {random_bits(kFloat, {5, 3})}));
}

TEST(Slice, EachRegimeMatchesTheReference) {
  for (const DType type : kEachSize) {
    const int64_t size = dtype_size(type);
    const int64_t row = 256 / size;
    const Tensor x = random_bits(type, {37, 3 * row});
    const std::string shifted = size == 16 ? "slice_vectors" : "slice_shifted_rows";
    const std::string packed = size == 16  ? "slice_vectors"
                               : size >= 4 ? "slice_strided"
                                           : "slice_packed";
    for (const Tuning& tuning : tunings()) {
      SCOPED_TRACE(fmt::format("{} with {} overrides", dtype_name(type), tuning.size()));
      const Op op{.name = "Slice", .tuning = tuning};
      EXPECT_TRUE(agree_by({"slice_vectors"}, op, slicing(x, 1, row, kMax)));
      EXPECT_TRUE(agree_by({shifted}, op, slicing(x, 1, 1, row + 1)));
      EXPECT_TRUE(agree_by({packed}, op, slicing(x, 1, 1, row)));
      EXPECT_TRUE(agree_by({shifted}, op, slicing(x, 1, 3, kMax)));
      EXPECT_TRUE(agree_by({shifted}, op, slicing(x, 1, -2, kMin, -1)));
      EXPECT_TRUE(agree_by({packed}, op, slicing(x, 1, 2, kMin, -1)));
      // These rows merge into one long one.
      const std::string stepped = size == 16 ? "slice_vectors" : "slice_strided";
      for (const int64_t step : {2, 3})
        EXPECT_TRUE(agree_by({stepped}, op, slicing(x, 1, 1, kMax, step)));
    }
  }
}

TEST(Slice, TakesShortStepsAlongLongRowsLaneByLane) {
  for (const DType type : {DType::kUint8, DType::kFloat16, kFloat, DType::kInt64}) {
    const Tensor x = random_bits(type, {3, 6401});
    for (const Tuning& tuning : tunings()) {
      const Op op{.name = "Slice", .tuning = tuning, .misaligned = {0}};
      EXPECT_TRUE(agree_by({"slice_strided"}, op, slicing(x, 1, 0, kMax, 2)));
      EXPECT_TRUE(agree_by({"slice_strided"}, op, slicing(x, 1, -1, kMin, -3)));
      EXPECT_TRUE(agree_by({"slice_packed"}, op, slicing(x, 1, 0, kMax, 32)));
    }
  }
}

TEST(Slice, ShiftsRowsOfEveryAlignmentUpToTheBuffersEnds) {
  const Tensor x = random_bits(DType::kUint8, {17, 301});
  const Op op{.name = "Slice", .misaligned = {0}};
  EXPECT_TRUE(agree_by({"slice_shifted_rows"}, op, slicing(x, 0, -1, kMin, -1)));
  EXPECT_TRUE(agree_by({"slice_shifted_rows"}, op, slicing(x, 1, -1, kMin, -1)));
}

TEST(Slice, CopiesShortAndLongRunsOnSeveralThreads) {
  for (const int64_t run : {3, 6, 12, 16, 20, 40, 65, 16384, 40000})
    EXPECT_TRUE(
        devices_agree(Op{"Slice"}, slicing(random_bits(DType::kUint8, {3, run + 2}), 1, 1, -1)))
        << run;
}

TEST(Slice, MovesLittleMoreThanItMust) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts bytes";
  for (const DType type : {DType::kUint8, DType::kFloat16, kFloat}) {
    const Tensor x = random_bits(type, {48, 1024});
    for (const auto& [start, end, step] : std::vector<std::array<int64_t, 3>>{
             {16, 1008, 1}, {1, 1000, 1}, {1, 258, 1}, {1, 6, 1}, {-2, kMin, -1}, {0, kMax, 3}}) {
      gpusim::reset_counters();
      const Tensor y = run(Target::kCuda, Op{"Slice"}, slicing(x, 1, start, end, step)).front();
      const gpusim::Counters counters = gpusim::read_counters();
      SCOPED_TRACE(fmt::format("{} {}:{}:{}", dtype_name(type), start, end, step));
      EXPECT_GE(counters.global_read_bytes, y.bytes());
      EXPECT_LE(counters.global_read_bytes + counters.global_write_bytes, 1.1 * 2 * y.bytes());
    }
  }
}

TEST(Transpose, UsesTilesWhereBothAxesAreLong) {
  for (const DType type : kEachSize) {
    for (const Tuning& tuning : tunings()) {
      SCOPED_TRACE(dtype_name(type));
      const Op op{.name = "Transpose", .attributes = "perm = [0, 3, 2, 1]", .tuning = tuning};
      EXPECT_TRUE(agree_by({"transpose_tiles"}, op, {random_bits(type, {2, 16, 3, 67})}));
      EXPECT_TRUE(agree_by({"transpose_tiles"}, op, {random_bits(type, {1, 70, 1, 16})}));
      EXPECT_TRUE(agree_by({dtype_size(type) == 16 ? "slice_vectors" : "slice_packed"}, op,
                           {random_bits(type, {2, 15, 3, 17})}));
    }
  }
  EXPECT_TRUE(devices_agree(Op{"Transpose"}, {random_bits(DType::kUint8, {131, 300})}));
}

TEST(Transpose, TakesMoreAxesThanAKernelHasArguments) {
  EXPECT_TRUE(devices_agree(Op{"Transpose"}, {random_bits(kFloat, {2, 3, 2, 2, 2, 3, 2, 2})}));
}

TEST(Layout, RepeatsElementsAndRows) {
  for (const DType type : kEachSize) {
    EXPECT_TRUE(devices_agree(Op{"Expand"}, {random_bits(type, {3, 1}), list({2, 1, 70})}));
    EXPECT_TRUE(devices_agree(Op{"Tile"}, {random_bits(type, {3, 5}), list({2, 3})}));
  }
  EXPECT_TRUE(gives({"Tile"}, {list({1, 2}), list({0})}, {list({})}));
}

TEST(Concat, JoinsUpTo32InputsInOneLaunch) {
  for (const DType type : kEachSize) {
    std::vector<Tensor> inputs;
    for (int i = 0; i < 32; ++i) inputs.push_back(random_bits(type, {5, 1 + i % 7}, i));
    inputs.push_back(random_bits(type, {5, 0}));
    EXPECT_TRUE(agree_by({"concat"}, {"Concat", "axis = -1"}, inputs));
    inputs.push_back(inputs.front());
    EXPECT_TRUE(agree_by({"concat", "concat", "concat"}, {"Concat", "axis = 1"}, inputs));
  }
  EXPECT_TRUE(devices_agree({"Concat", "axis = 1"},
                            {random_bits(kFloat, {2, 5000}), random_bits(kFloat, {2, 4000})}));
  EXPECT_TRUE(gives({"Concat", "axis = 1"}, {list({}), ints({1, 1}, {7})}, {ints({1, 1}, {7})}));
}

Op pad(const std::string& mode) { return {"Pad", fmt::format("mode = \"{}\"", mode)}; }

TEST(Pad, CutsFirstAndRepeatsForAsLongAsThePadIs) {
  const Tensor x = list({9, 1, 2, 3});
  const Tensor pads = list({-1, 5});
  EXPECT_TRUE(gives(pad("constant"), {x, pads, scalar(7)}, {list({1, 2, 3, 7, 7, 7, 7, 7})}));
  EXPECT_TRUE(gives(pad("edge"), {x, pads}, {list({1, 2, 3, 3, 3, 3, 3, 3})}));
  EXPECT_TRUE(gives(pad("reflect"), {x, pads}, {list({1, 2, 3, 2, 1, 2, 3, 2})}));
  EXPECT_TRUE(gives(pad("wrap"), {x, list({4, -1})}, {list({2, 9, 1, 2, 9, 1, 2})}));
  EXPECT_TRUE(gives(pad("constant"), {x, list({-6, 4})}, {list({0, 0})}));
}

TEST(Pad, MatchesTheReferenceInEachModeAndSize) {
  for (const DType type : kEachSize)
    for (const char* mode : {"constant", "edge", "reflect", "wrap"})
      for (const Tensor& axes : {list({0, -1}), list({1, 0})})
        EXPECT_TRUE(devices_agree(pad(mode), {random_bits(type, {3, 4, 19}), list({2, -1, 4, 3}),
                                              random_bits(type, {}), axes}))
            << mode << " " << dtype_name(type);
}

TEST(Patterns, MatchTheReferenceInEachSize) {
  for (const DType type : kEachSize) {
    SCOPED_TRACE(dtype_name(type));
    const Tensor x = random_bits(type, {3, 5, 19});
    EXPECT_TRUE(devices_agree({"Trilu", "upper = 0"}, {x, scalar(2)}));
    EXPECT_TRUE(devices_agree(Op{"ReverseSequence"}, {x, list({0, 3, 1, 2, 3})}));
    EXPECT_TRUE(
        devices_agree({"ReverseSequence", "batch_axis = 0, time_axis = 1"}, {x, list({5, 0, 4})}));
    for (const char* axis : {"axis = -1", "axis = 1"})
      EXPECT_TRUE(devices_agree({"OneHot", axis}, {random_whole(DType::kFloat16, {3, 7}, -7, 7),
                                                   scalar(5), random_bits(type, {2})}));
  }
}

TEST(Patterns, GiveTheirLiteralAnswers) {
  EXPECT_TRUE(
      gives({"OneHot"}, {list({-1, 2}), scalar(2), list({3, 4})}, {ints({2, 2}, {3, 4, 3, 3})}));
  EXPECT_TRUE(gives({.name = "OneHot", .opset = 9}, {list({-1}), scalar(2), list({3, 4})},
                    {ints({1, 2}, {3, 3})}));
  EXPECT_TRUE(gives({"Range"}, {scalar(kMax), scalar(kMax - 5), scalar(-2)},
                    {list({kMax, kMax - 2, kMax - 4})}));
  EXPECT_TRUE(gives({"Reshape"}, {ints({0, 6}, {}), list({0, -1, 2})}, {ints({0, 3, 2}, {})}));
}

TEST(Layout, NamesWhatIsWrong) {
  const Tensor x = ints({2, 2}, {1, 2, 3, 4});
  const Tensor two = list({0, 0});
  EXPECT_TRUE(fails_with({"Slice"}, slicing(x, 1, 0, 1, 0), "step along axis 1 is 0"));
  EXPECT_TRUE(fails_with({"Slice"}, {x, two, two, list({1, -1})}, "axis -1 is repeated"));
  EXPECT_TRUE(fails_with({"Slice"}, {x, two, list({1})}, "differ in length"));
  EXPECT_TRUE(fails_with({"Reshape"}, {x, list({3, -1})}, "cannot reshape [2, 2] to [3, -1]"));
  EXPECT_TRUE(fails_with({"Reshape"}, {x, list({2, 2, 0})}, "copies axis 2"));
  EXPECT_TRUE(fails_with({"Squeeze"}, {x, list({1})}, "does not have length 1"));
  EXPECT_TRUE(fails_with({"Expand"}, {x, list({kMax, 1, 1})}, "overflows"));
  EXPECT_TRUE(fails_with({"Split", "", 2}, {x, list({1, 2})}, "does not add up to 2"));
  EXPECT_TRUE(fails_with({"Concat", "axis = 0"}, {x, ints({1, 1}, {5})}, "cannot be joined"));
  EXPECT_TRUE(fails_with(pad("edge"), {list({}), list({1, 0})}, "only a constant"));
  EXPECT_TRUE(fails_with(pad("constant"), {two, list({-2, -1})}, "cut more than"));
  EXPECT_TRUE(fails_with({"Range"}, {scalar(0), scalar(1), scalar(0)}, "delta is 0"));
  EXPECT_TRUE(fails_with({"ReverseSequence"}, {x, list({1, 3})}, "value 3 at position 1"));
}

// `body` makes `y` from `rows`, the first `n` of the 20 rows of `x`, and from `found`, which is
// NonZero's [2, n]. Only the device knows `n`.
void expect_one_wait(const std::string& body) {
  const Text text{fmt::format(R"(<ir_version: 11, opset_import: ["": 21]>
      tail (float[20, 4] x, bool[4, 5] mask) => (y)
      <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] three = {{3}}, int64[1] back = {{-1}},
       int64[1] total = {{12}}, int64[1] far = {{1000}}, int64[1] before = {{-1000}},
       int64[2] pairs = {{-1, 2}}, int64 origin = {{0}}, int64 unit = {{1}}> {{
        found = NonZero(mask)
        n = Shape <start = 1> (found)
        rows = Slice(x, zero, n)
        {}
      }})",
                              body)};
  for (const int count : {0, 1, 7, 20}) {
    std::vector<bool> mask(20);
    std::fill_n(mask.rbegin(), count, true);
    const std::vector<Tensor> inputs = {random_bits(kFloat, {20, 4}), Tensor::of({4, 5}, mask)};
    EXPECT_TRUE(devices_agree(text, inputs)) << body << " with n = " << count;
    EXPECT_EQ(launches_of(text, inputs).waits, 1) << body;
  }
}

TEST(Layout, LeavesSizesOnTheDevice) {
  for (const char* body : {
           "y = Slice(rows, one, three, one)",
           "y = Slice(rows, three, total)",
           "y = Slice(rows, back, far)",
           "y = Slice(rows, back, before, zero, back)",
           "y = Slice(found, one, far)",
           "y = Slice(found, one, back, one)",
           "y = Transpose(found)",
           "y = Reshape(rows, pairs)",
           "s = Concat <axis = 0> (n, back)  y = Reshape(rows, s)",
           "s = Concat <axis = 0> (three, n, one)  y = Expand(rows, s)",
           "s = Concat <axis = 0> (n, three)  y = Tile(x, s)",
           "a, y = Split <num_outputs = 2> (found)",
           "y = Concat <axis = 1> (found, found)",
           "other = NonZero(x)  y = Concat <axis = 1> (found, other)",
           "more = Sub(total, n)  p = Concat <axis = 0> (zero, zero, more, zero)  y = Pad(rows, p)",
           "limit = Squeeze(n)  y = Range(origin, limit, unit)",
           "y = ConstantOfShape <value = int8[1] {3}> (n)",
           "y = OneHot(found, three, pairs)",
           "y = Trilu(rows)",
       })
    expect_one_wait(body);
}

}  // namespace
}  // namespace winnow::test
