// The Reduce ops, ArgMax and ArgMin, Softmax and its kin, and LayerNormalization.
#include <limits>

#include "tests/support/harness.h"

namespace winnow::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr Tolerance kFloatError{.relative = 1e-5, .absolute = 1e-6};

Tolerance error_of(DType type) {
  if (type == DType::kFloat16) return {.relative = 1e-3, .absolute = 1e-6};
  if (type == DType::kBFloat16) return {.relative = 8e-3, .absolute = 1e-6};
  return type == DType::kFloat64 ? Tolerance{.relative = 1e-12, .absolute = 1e-12} : kFloatError;
}

Op reduce(const std::string& kind) {
  return {.name = "Reduce" + kind, .attributes = "keepdims = 0"};
}

struct Regime {
  const char* name;
  Extents extents;  // [outer, length, inner].
};

// On both sides of each boundary.
const Regime kRegimes[] = {
    {"rows", {300, 3, 1}},     {"rows", {9, 256, 1}},      {"rows", {5, 257, 1}},
    {"rows", {2, 8192, 1}},    {"segments", {2, 8193, 1}}, {"columns", {5, 7, 3}},
    {"columns", {1, 256, 35}}, {"segments", {1, 257, 35}}, {"segments", {2, 4200, 2}},
};

// Cuts each extent of the first input in turn short, and then to nothing, on the device.
void expect_agreement_without_a_wait(Op op, const Extents& extents,
                                     const std::vector<Tensor>& inputs, Tolerance tolerance) {
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    for (const int64_t keep : {extents[axis] * 2 / 3, int64_t{0}}) {
      SCOPED_TRACE(testing::Message() << to_string(extents) << axis << " keeps " << keep);
      op.device_sized = {{0, axis, keep}};
      EXPECT_TRUE(devices_agree(op, inputs, tolerance));
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
    }
  }
}

TEST(Reduce, EachKindGivesItsValueAndItsIdentity) {
  const struct {
    const char* kind;
    float of_values;
    float of_nothing;
  } cases[] = {{"Sum", 11, 0},          {"Mean", 11 / 3.0f, 0},
               {"L1", 19, 0},           {"L2", 13, 0},
               {"SumSquare", 169, 0},   {"LogSum", 2.3978953f, -kInfinity},
               {"Prod", -144, 1},       {"LogSumExp", 12.000124f, -kInfinity},
               {"Max", 12, -kInfinity}, {"Min", -4, kInfinity}};
  for (const auto& [kind, of_values, of_nothing] : cases) {
    EXPECT_TRUE(
        gives(reduce(kind), {floats({3}, {3, -4, 12})}, {floats({}, {of_values})}, kFloatError))
        << kind;
    EXPECT_TRUE(gives(reduce(kind), {floats({1, 0}, {}), list({1})}, {floats({1}, {of_nothing})},
                      kFloatError))
        << kind;
  }
}

TEST(Reduce, IntegersWrapOrTruncate) {
  const auto int32s = [](const std::vector<double>& values) {
    return make(DType::kInt32, {std::ssize(values)}, values);
  };
  const auto expect = [](const char* kind, const Tensor& x, double y) {
    EXPECT_TRUE(gives(reduce(kind), {x}, {make(x.type(), {}, {y})})) << kind;
  };
  expect("Sum", int32s({2147483647, 2}), -2147483647);
  expect("Mean", int32s({2147483647, 2147483645}), 2147483646);
  expect("Mean", int32s({-3, -4}), -3);
  expect("Mean", int32s({}), 0);
  expect("L1", int32s({-3, 4}), 7);
  expect("L2", int32s({-3, 5}), 5);
  expect("LogSum", int32s({-3}), 0);
  expect("LogSumExp", int32s({1000, 1000, 1000}), 1001);
  expect("Max", int32s({}), -2147483648.0);
  expect("Min", make(DType::kUint8, {0}, {}), 255);
  expect("Max", make(DType::kBool, {0}, {}), 0);
  expect("Min", make(DType::kBool, {0}, {}), 1);
}

TEST(Reduce, ExtremesPassNanOnAndOrderZeros) {
  const auto nan = bits_as<float>(0x7fffffff);
  const std::vector<Tensor> inputs = {floats({3, 3}, {1, -kNan, 2, 0, -0.0f, 0, -0.0f, 0, -0.0f}),
                                      list({1})};
  EXPECT_TRUE(gives(reduce("Max"), inputs, {floats({3}, {nan, 0, 0})}));
  EXPECT_TRUE(gives(reduce("Min"), inputs, {floats({3}, {nan, -0.0f, -0.0f})}));
}

TEST(Reduce, LogSumExpDoesNotOverflow) {
  const Tensor x =
      floats({4, 2}, {1000, 1000, -kInfinity, -kInfinity, kInfinity, kInfinity, kNan, kInfinity});
  EXPECT_TRUE(gives(reduce("LogSumExp"), {x, list({1})},
                    {floats({4}, {1000.69315f, -kInfinity, kInfinity, kNan})}, kFloatError));
}

TEST(Reduce, TakesAnySetOfAxes) {
  const Tensor x = ints({2, 2, 1, 2}, {1, 2, 4, 8, 16, 32, 64, 128});
  const Op sum{.name = "ReduceSum"};
  EXPECT_TRUE(gives(sum, {x, list({0, -1})}, {ints({1, 2, 1, 1}, {51, 204})}));
  EXPECT_TRUE(gives(sum, {x, list({0, 2})}, {ints({1, 2, 1, 2}, {17, 34, 68, 136})}));
  EXPECT_TRUE(gives(sum, {x, list({2})}, {x}));
  EXPECT_EQ(launches_of(sum, {x, list({1, 3})}).names.size(), 1);
  EXPECT_TRUE(
      devices_agree(sum, {random_whole(DType::kFloat32, {2, 3, 4, 5, 6}, 0, 9), list({1, 3})}));
  EXPECT_TRUE(fails_with(sum, {x, list({4})}, "axis 4"));
}

TEST(Reduce, WithNoAxesAsANoOpStillSquares) {
  const Op op{.name = "ReduceSumSquare", .attributes = "noop_with_empty_axes = 1"};
  EXPECT_TRUE(gives(op, {floats({2}, {-2, 3})}, {floats({2}, {4, 9})}));
}

TEST(Reduce, EachRegimeIsOneLaunchThatMatchesTheReference) {
  for (const auto& [regime, extents] : kRegimes) {
    SCOPED_TRACE(to_string(extents));
    const Tensor x = random_whole(DType::kFloat32, extents, -40, 40);
    EXPECT_EQ(launches_of(reduce("Sum"), {x, list({1})}).names,
              std::vector{std::string("reduce_") + regime});
    for (const char* kind : {"Sum", "Min", "L1"})
      EXPECT_TRUE(devices_agree(reduce(kind), {x, list({1})})) << kind;
    for (const char* kind : {"Mean", "L2", "LogSumExp"})
      EXPECT_TRUE(devices_agree(reduce(kind), {x, list({1})}, kFloatError)) << kind;
    EXPECT_TRUE(devices_agree({"ArgMax", "axis = 1"}, {x}));
    EXPECT_TRUE(devices_agree({"ArgMin", "axis = 1, select_last_index = 1"}, {x}));
  }
}

TEST(Reduce, EachTypeMatchesTheReference) {
  const Extents extents = {2, 300, 9};
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat64, DType::kInt32,
                           DType::kUint32, DType::kInt64, DType::kUint64}) {
    SCOPED_TRACE(dtype_name(type));
    EXPECT_TRUE(devices_agree(reduce("Sum"), {random_whole(type, extents, 0, 9), list({1})}));
    EXPECT_TRUE(devices_agree(reduce("Prod"), {random_whole(type, {9, 7}, 1, 3), list({1})}));
    EXPECT_TRUE(devices_agree(reduce("LogSumExp"), {random_whole(type, {9, 7}, 0, 9), list({1})},
                              error_of(type)));
    EXPECT_TRUE(devices_agree(reduce("Max"), {random_bits(type, extents), list({2})}));
    EXPECT_TRUE(devices_agree({"ArgMin", "axis = 2"}, {random_bits(type, extents)}));
  }
  for (const DType type : {DType::kInt8, DType::kUint8, DType::kBool})
    EXPECT_TRUE(devices_agree(reduce("Min"), {random_bits(type, {40, 3}), list({1})}));
  for (const DType type : {DType::kInt8, DType::kUint8, DType::kInt16, DType::kUint16})
    EXPECT_TRUE(devices_agree({"ArgMax", "axis = 1"}, {random_bits(type, extents)}));
}

TEST(Reduce, TakesAnyExtentFromTheDeviceWithoutAWait) {
  for (const Extents& extents : {Extents{9, 40, 1}, Extents{2, 9000, 1}, Extents{2, 300, 9}})
    expect_agreement_without_a_wait(reduce("Max"), extents,
                                    {random_real(DType::kFloat32, extents, -1, 1), list({1})}, {});
  expect_agreement_without_a_wait(reduce("Max"), {50, 4},
                                  {random_real(DType::kFloat32, {50, 4}, -1, 1)}, {});
}

TEST(ArgMax, NanWinsAndTiesGoByPosition) {
  const Tensor x =
      floats({3, 4}, {1, kNan, 9, -kNan, -0.0f, 0, -0.0f, 0, 5, -kInfinity, 5, -kInfinity});
  const std::string rows = "axis = 1, keepdims = 0";
  const std::string last = rows + ", select_last_index = 1";
  EXPECT_TRUE(gives({"ArgMax", rows}, {x}, {list({1, 0, 0})}));
  EXPECT_TRUE(gives({"ArgMax", last}, {x}, {list({3, 3, 2})}));
  EXPECT_TRUE(gives({"ArgMin", rows}, {x}, {list({1, 0, 1})}));
  EXPECT_TRUE(gives({"ArgMin", last}, {x}, {list({3, 3, 3})}));
}

TEST(ArgMax, AnEmptyAxisIsAnErrorUnlessThereAreNoLines) {
  Op op{"ArgMax", "axis = 1"};
  EXPECT_TRUE(gives(op, {floats({0, 2}, {})}, {ints({0, 1}, {})}));
  EXPECT_TRUE(fails_with(op, {floats({2, 0}, {})}, "axis of length 0"));
  op.device_sized = {{0, 1, 0}};
  EXPECT_TRUE(fails_with(op, {floats({1, 2}, {1, 2})}, "axis of length 0"));
}

TEST(Softmax, BeforeOpset13ALineIsEverythingFromTheAxisOn) {
  const Tensor x = floats({1, 2, 2}, {7, 7, 7, 7});
  EXPECT_TRUE(
      gives({.name = "Softmax", .opset = 11}, {x}, {floats({1, 2, 2}, {.25, .25, .25, .25})}));
  EXPECT_TRUE(gives({"Softmax", "axis = 1"}, {x}, {floats({1, 2, 2}, {.5, .5, .5, .5})}));
  EXPECT_TRUE(gives({.name = "Hardmax", .opset = 11}, {x}, {floats({1, 2, 2}, {1, 0, 0, 0})}, {},
                    /*cpu_only=*/true));
}

TEST(Softmax, MaskedElementsGetNothingAndOtherInfinitiesSpoilTheLine) {
  const Tensor x = floats({4, 2}, {1e4, -kInfinity, -kInfinity, -kInfinity, kInfinity, 0, 0, kNan});
  EXPECT_TRUE(gives(Op{"Softmax"}, {x},
                    {floats({4, 2}, {1, 0, kNan, kNan, kNan, kNan, kNan, kNan})}, kFloatError));
  EXPECT_TRUE(gives(Op{"LogSoftmax"}, {x},
                    {floats({4, 2}, {0, -kInfinity, kNan, kNan, kNan, kNan, kNan, kNan})},
                    kFloatError));

  // The same where whole segments are masked.
  constexpr int kLength = 9000;
  std::vector<float> masked(4 * kLength, -kInfinity);
  masked[1] = masked[2 * kLength] = masked[3 * kLength] = 3;
  masked[2 * kLength + 1] = kInfinity;
  masked.back() = kNan;
  EXPECT_TRUE(devices_agree(Op{"Softmax"}, {floats({4, kLength}, masked)}, kFloatError));
}

TEST(Softmax, EachRegimeMatchesTheReference) {
  for (const auto& [regime, extents] : kRegimes) {
    SCOPED_TRACE(to_string(extents));
    const Tensor x = random_real(DType::kFloat32, extents, -9, 9);
    EXPECT_TRUE(launches_of({"Softmax", "axis = 1"}, {x}).has(std::string("softmax_") + regime));
    EXPECT_TRUE(devices_agree({"Softmax", "axis = 1"}, {x}, {.relative = 1e-5}));
    EXPECT_TRUE(devices_agree({"LogSoftmax", "axis = 1"}, {x}, kFloatError));
  }
  const Op many_long_rows{.name = "Softmax", .tuning = {{"reduce_busy_threads", 0}}};
  const Tensor x = random_real(DType::kFloat32, {2, 17000}, -9, 9);
  EXPECT_TRUE(launches_of(many_long_rows, {x}).has("softmax_rows"));
  EXPECT_TRUE(devices_agree(many_long_rows, {x}, {.relative = 1e-5}));
}

TEST(Softmax, EachTypeMatchesTheReference) {
  for (const DType type : {DType::kFloat16, DType::kBFloat16, DType::kFloat64})
    for (const Extents& extents : {Extents{5, 70}, Extents{1, 8200}})
      EXPECT_TRUE(devices_agree(Op{"Softmax"}, {random_real(type, extents, -9, 9)}, error_of(type)))
          << dtype_name(type) << to_string(extents);
}

TEST(Softmax, TakesAnyExtentFromTheDeviceWithoutAWait) {
  for (const Extents& extents : {Extents{9, 40, 1}, Extents{2, 300, 17}})
    expect_agreement_without_a_wait({"Softmax", "axis = 1"}, extents,
                                    {random_real(DType::kFloat32, extents, -9, 9)}, kFloatError);
}

TEST(LayerNormalization, GivesItsStatisticsAndIgnoresALargeMean) {
  const Op op{.name = "LayerNormalization", .attributes = "epsilon = 0.0", .outputs = 3};
  EXPECT_TRUE(gives(
      op, {floats({2, 2}, {1, 5, 1e6, 1e6 + 2}), floats({2}, {2, 3}), floats({2}, {10, 20})},
      {floats({2, 2}, {8, 23, 8, 23}), floats({2, 1}, {3, 1e6 + 1}), floats({2, 1}, {0.5, 1})}));
}

TEST(LayerNormalization, MatchesTheReferenceForEachTypeAndLength) {
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64}) {
    for (const Extents& extents : {Extents{70, 5}, Extents{3, 769}, Extents{1, 8200}}) {
      const std::vector<Tensor> inputs = {random_real(type, extents, -3, 5),
                                          random_real(type, {extents[1]}, 1, 2, 2)};
      EXPECT_TRUE(devices_agree(Op{"LayerNormalization"}, inputs, error_of(type)))
          << dtype_name(type) << to_string(extents);
    }
  }
}

TEST(LayerNormalization, BroadcastsScaleAndBiasToTheInput) {
  const Op op{"LayerNormalization", "axis = 1, epsilon = 0.0"};
  const Tensor x = floats({2, 2}, {1, 5, 4, 2});
  EXPECT_TRUE(
      gives(op, {x, floats({2, 1}, {2, 3}), floats({}, {10})}, {floats({2, 2}, {8, 12, 13, 7})}));
  EXPECT_TRUE(fails_with(op, {x, floats({2, 1, 1}, {2, 3})}, "[2, 1, 1]"));
}

TEST(LayerNormalization, TakesItsRowsFromTheDeviceWithoutAWait) {
  const Op op{.name = "LayerNormalization", .attributes = "stash_type = 16", .outputs = 3};
  const Tensor x = random_real(DType::kFloat32, {9, 40}, -3, 5);
  expect_agreement_without_a_wait(op, {9}, {x, x.view({40})}, error_of(DType::kBFloat16));
}

}  // namespace
}  // namespace winnow::test
