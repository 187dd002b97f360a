#include <fmt/format.h>

#include <cmath>

#include "tests/gpusim/counters.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

using enum DType;
using DTypes = std::vector<DType>;
using Names = std::vector<std::string>;
using Tuning = std::map<std::string, int64_t>;

DTypes operator+(DTypes a, const DTypes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

const DTypes kFloats = {kFloat32, kFloat64, kFloat16, kBFloat16};
const DTypes kSigned = {kInt8, kInt16, kInt32, kInt64};
const DTypes kUnsigned = {kUint8, kUint16, kUint32, kUint64};
const DTypes kIntegers = kSigned + kUnsigned;
const DTypes kNumbers = kFloats + kIntegers;
const DTypes kScalars = kNumbers + DTypes{kBool};

const Op kShiftLeft{"BitShift", "direction = \"LEFT\""};
const Op kShiftRight{"BitShift", "direction = \"RIGHT\""};
const Op kFmod{"Mod", "fmod = 1"};
const float kNan = bits_as<float>(0x7fffffffu);

Tensor row(DType type, const std::vector<double>& values) {
  return make(type, {std::ssize(values)}, values);
}

Op cast_to(DType type) { return {"Cast", fmt::format("to = {}", static_cast<int>(type))}; }

TEST(Compare, IsFalseOnNanAndTiesZeros) {
  for (const DType type : kFloats) {
    const std::vector inputs = {row(type, {NAN, 1, NAN, -0.0, 1, 2}),
                                row(type, {1, NAN, NAN, 0, 2, 1})};
    EXPECT_TRUE(gives({"Equal"}, inputs, {row(kBool, {0, 0, 0, 1, 0, 0})}));
    EXPECT_TRUE(gives({"Less"}, inputs, {row(kBool, {0, 0, 0, 0, 1, 0})}));
    EXPECT_TRUE(gives({"Greater"}, inputs, {row(kBool, {0, 0, 0, 0, 0, 1})}));
    EXPECT_TRUE(gives({"LessOrEqual"}, inputs, {row(kBool, {0, 0, 0, 1, 1, 0})}));
    EXPECT_TRUE(gives({"GreaterOrEqual"}, inputs, {row(kBool, {0, 0, 0, 1, 0, 1})}));
  }
}

TEST(Compare, KnowsSignsEveryBitOfAnIntegerAndStrings) {
  EXPECT_TRUE(gives({"Less"}, {row(kInt8, {-1, 1}), row(kInt8, {0})}, {row(kBool, {1, 0})}));
  EXPECT_TRUE(gives({"Less"}, {row(kUint8, {255, 0}), row(kUint8, {1})}, {row(kBool, {0, 1})}));
  EXPECT_TRUE(gives({"Equal"}, {list({INT64_MAX, INT64_MAX - 1}), scalar(INT64_MAX)},
                    {row(kBool, {1, 0})}));
  EXPECT_TRUE(gives(
      {"Equal"}, {Tensor::of<std::string>({2}, {"a", "ab"}), Tensor::of<std::string>({}, {"ab"})},
      {row(kBool, {0, 1})}, {}, /*cpu_only=*/true));
}

TEST(Logic, FollowsItsTruthTables) {
  const std::vector bools = {row(kBool, {0, 0, 1, 1}), row(kBool, {0, 1, 0, 1})};
  EXPECT_TRUE(gives({"And"}, bools, {row(kBool, {0, 0, 0, 1})}));
  EXPECT_TRUE(gives({"Or"}, bools, {row(kBool, {0, 1, 1, 1})}));
  EXPECT_TRUE(gives({"Xor"}, bools, {row(kBool, {0, 1, 1, 0})}));
  EXPECT_TRUE(gives({"Not"}, {bools[0]}, {row(kBool, {1, 1, 0, 0})}));
  const std::vector words = {list({12, -1}), list({10, 5})};
  EXPECT_TRUE(gives({"BitwiseAnd"}, words, {list({8, 5})}));
  EXPECT_TRUE(gives({"BitwiseOr"}, words, {list({14, -1})}));
  EXPECT_TRUE(gives({"BitwiseXor"}, words, {list({6, -6})}));
  EXPECT_TRUE(gives({"BitwiseNot"}, {words[0]}, {list({-13, 0})}));
}

TEST(BitShift, GivesZeroFromTheWidthOn) {
  for (const DType type : kUnsigned) {
    const double width = dtype_bits(type), top = std::exp2(width - 1);
    const Tensor by = row(type, {0, width - 1, width, width + 1, top});
    EXPECT_TRUE(gives(kShiftLeft, {row(type, {3}), by}, {row(type, {3, top, 0, 0, 0})}));
    EXPECT_TRUE(gives(kShiftRight, {row(type, {top}), by}, {row(type, {top, 1, 0, 0, 0})}));
  }
}

TEST(Arithmetic, IntegersWrapAndNeverTrap) {
  EXPECT_TRUE(gives({"Add"}, {list({INT64_MAX, 1}), scalar(1)}, {list({INT64_MIN, 2})}));
  EXPECT_TRUE(gives({"Mul"}, {row(kUint16, {65535, 2}), row(kUint16, {65535})},
                    {row(kUint16, {1, 65534})}));
  EXPECT_TRUE(gives({"Abs"}, {list({INT64_MIN, -2})}, {list({INT64_MIN, 2})}));
  const std::vector inputs = {list({INT64_MIN, -7, 7}), list({-1, 2, -2})};
  EXPECT_TRUE(gives({"Div"}, inputs, {list({INT64_MIN, -3, -3})}));
  EXPECT_TRUE(gives({"Mod"}, inputs, {list({0, 1, -1})}));
  EXPECT_TRUE(gives(kFmod, inputs, {list({0, -1, 1})}));
  EXPECT_TRUE(gives({"Pow"}, {list({3, 2, -1, 2}), list({39, -1, -3, 64})},
                    {list({4052555153018976267, 0, -1, 0})}));
}

TEST(Arithmetic, GivesOneNan) {
  const std::vector inputs = {floats({3}, {-NAN, 1, INFINITY}), floats({3}, {1, NAN, INFINITY})};
  EXPECT_TRUE(gives({"Sub"}, inputs, {floats({3}, {kNan, kNan, kNan})}));
  for (const char* op : {"Min", "Max"})
    EXPECT_TRUE(gives({op}, inputs, {floats({3}, {kNan, kNan, INFINITY})}));
}

TEST(Arithmetic, IntegerDivisionByZeroNamesTheFirstResult) {
  for (const Op& op : {Op{"Div"}, Op{"Mod"}, kFmod})
    for (const DType type : kIntegers)
      EXPECT_TRUE(fails_with(op, {random_bits(type, {300}), make(type, {4, 1}, {1, 2, 0, 0})},
                             "division by zero at position 600"));
}

TEST(Arithmetic, AZeroThatDividesNothingIsNoError) {
  EXPECT_TRUE(gives({"Div"}, {ints({0, 2}, {}), list({0, 0})}, {ints({0, 2}, {})}));
  EXPECT_TRUE(gives({.name = "Div", .device_sized = {{0, 0, 2}, {1, 0, 2}}},
                    {row(kInt8, {8, 9, 1}), row(kInt8, {2, 3, 0})}, {row(kInt8, {4, 3})}));
  EXPECT_TRUE(
      gives({"Div"}, {floats({2}, {1, 0}), floats({}, {0})}, {floats({2}, {INFINITY, kNan})}));
}

TEST(Cast, SaturatesRealsWrapsIntegersAndRoundsOnce) {
  const Tensor reals = floats({6}, {NAN, -INFINITY, -1.9, 1.9, 300, -0.0});
  EXPECT_TRUE(gives(cast_to(kInt8), {reals}, {row(kInt8, {0, -128, -1, 1, 127, 0})}));
  EXPECT_TRUE(gives(cast_to(kUint8), {reals}, {row(kUint8, {0, 0, 0, 1, 255, 0})}));
  EXPECT_TRUE(gives(cast_to(kBool), {reals}, {row(kBool, {1, 1, 1, 1, 1, 0})}));
  EXPECT_TRUE(
      gives(cast_to(kInt64), {floats({2}, {0x1p63, -0x1p63})}, {list({INT64_MAX, INT64_MIN})}));
  EXPECT_TRUE(gives(cast_to(kUint8), {list({-1, 257})}, {row(kUint8, {255, 1})}));
  // By way of a float, the first would become a tie and round down too.
  EXPECT_TRUE(gives(cast_to(kFloat16), {row(kFloat64, {1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-11})},
                    {row(kFloat16, {1 + 0x1p-10, 1})}));
}

TEST(Cast, EveryPairOfTypesMatchesTheReference) {
  for (const DType from : kScalars)
    for (const DType to : kScalars)
      for (const Tensor& x : {random_edges(from, {99}), random_bits(from, {99})})
        EXPECT_TRUE(devices_agree(cast_to(to), {x}))
            << dtype_name(from) << " to " << dtype_name(to);
}

struct Family {
  std::vector<Op> ops;
  DTypes types;
};

template <typename Visit>
void for_each_op_and_type(const std::vector<Family>& families, Visit visit) {
  for (const auto& [ops, types] : families)
    for (const Op& op : ops)
      for (const DType type : types) {
        SCOPED_TRACE(fmt::format("{} {} on {}", op.name, op.attributes, dtype_name(type)));
        visit(op, type);
      }
}

TEST(Elementwise, ExactBinaryOpsMatchTheReferenceOnEveryPairOfEdges) {
  for_each_op_and_type({{{{"Equal"}}, kScalars},
                        {{{"Less"}, {"Greater"}, {"LessOrEqual"}, {"GreaterOrEqual"}}, kNumbers},
                        {{{"Add"}, {"Sub"}, {"Mul"}, {"Min"}, {"Max"}}, kNumbers},
                        {{{"Div"}, kFmod, {"PRelu"}, {"Mean"}}, kFloats},
                        {{{"And"}, {"Or"}, {"Xor"}}, {kBool}},
                        {{{"BitwiseAnd"}, {"BitwiseOr"}, {"BitwiseXor"}}, kIntegers},
                        {{kShiftLeft, kShiftRight}, kUnsigned},
                        {{{"Pow"}}, {kInt32, kInt64}}},
                       [](const Op& op, DType type) {
                         const Tensor edges = edge_values(type);
                         const int64_t n = edges.size();
                         const Tensor each =
                             run(Target::kReference, Op{"Expand"}, {edges, list({n, n})})[0];
                         EXPECT_TRUE(devices_agree(op, {each, edges.view({n, 1})}));
                       });
  for_each_op_and_type({{{{"Div"}, {"Mod"}, kFmod}, kIntegers}}, [](const Op& op, DType type) {
    const Tensor edges = edge_values(type);
    const Tensor nonzero = run(Target::kReference, Op{"BitwiseOr"}, {edges, row(type, {1})})[0];
    EXPECT_TRUE(devices_agree(op, {edges, nonzero.view({edges.size(), 1})}));
  });
}

TEST(Elementwise, ExactUnaryAndTernaryOpsMatchTheReferenceOnEdges) {
  for_each_op_and_type({{{{"Abs"}, {"Sign"}}, kNumbers},
                        {{{"Neg"}, {"Relu"}}, kFloats + kSigned},
                        {{{"Floor"},
                          {"Ceil"},
                          {"Round"},
                          {"Sqrt"},
                          {"Reciprocal"},
                          {"IsNaN"},
                          {"IsInf"},
                          {"IsInf", "detect_negative = 0"},
                          {"LeakyRelu"},
                          {"HardSigmoid"},
                          {"HardSwish"},
                          {"Softsign"},
                          {"ThresholdedRelu"}},
                         kFloats},
                        {{{"BitwiseNot"}}, kIntegers}},
                       [](const Op& op, DType type) {
                         EXPECT_TRUE(devices_agree(op, {random_edges(type, {131})}));
                       });
  for_each_op_and_type({{{{"Clip"}}, kNumbers}}, [](const Op& op, DType type) {
    EXPECT_TRUE(
        devices_agree(op, {random_edges(type, {131}), make(type, {}, {1}), make(type, {}, {3})}));
  });
  for_each_op_and_type({{{{"Where"}}, kScalars}}, [](const Op& op, DType type) {
    EXPECT_TRUE(devices_agree(
        op, {random_bits(kBool, {3, 43}), random_bits(type, {43}), random_bits(type, {3, 1})}));
  });
}

// The bounds that docs/kernels/elementwise.md states.
Tolerance tolerance_of(DType type) {
  if (type == kFloat16) return {.relative = 0x1p-10, .absolute = 3e-7};
  if (type == kBFloat16) return {.relative = 0x1p-7, .absolute = 3e-7};
  return type == kFloat32 ? Tolerance{1e-6, 3e-7} : Tolerance{2e-15, 1e-15};
}

TEST(Elementwise, TranscendentalOpsStayWithinTheirBound) {
  std::vector<Op> ops = {{"Gelu", "approximate = \"tanh\""}};
  for (const char* name : {"Exp",      "Log",  "Erf",  "Sin",  "Cos",   "Tan",   "Asin",  "Acos",
                           "Atan",     "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Sigmoid",
                           "Softplus", "Gelu", "Mish", "Elu",  "Selu",  "Swish"})
    ops.push_back({name});
  for_each_op_and_type({{ops, kFloats}}, [](const Op& op, DType type) {
    const std::vector parts = {edge_values(type), random_real(type, {100}, -1, 1),
                               random_real(type, {100}, -8, 8), random_real(type, {50}, -110, 110)};
    EXPECT_TRUE(devices_agree(op, run(Target::kReference, Op{"Concat", "axis = 0"}, parts),
                              tolerance_of(type)));
  });
  for (const DType type : kFloats) {
    const Tensor edges = edge_values(type);
    EXPECT_TRUE(
        devices_agree(Op{"Pow"}, {edges, edges.view({edges.size(), 1})}, tolerance_of(type)));
  }
}

// As it comes; and with 64-bit offsets and the long runs that a large tensor gets.
const Tuning kTunings[] = {{}, {{"max_32_bit_span", 0}, {"elementwise_min_threads", 1}}};

void expect_regime(const std::string& regime, const Extents& a, const Extents& b,
                   const std::vector<int>& misaligned = {}) {
  SCOPED_TRACE(to_string(a) + to_string(b));
  for (const Tuning& tuning : kTunings) {
    const Op op{.name = "Sub", .tuning = tuning, .misaligned = misaligned};
    const std::vector inputs = {random_bits(kFloat32, a), random_bits(kFloat32, b, 2)};
    EXPECT_EQ(launches_of(op, inputs).names, Names{"elementwise_" + regime});
    EXPECT_TRUE(devices_agree(op, inputs));
  }
}

TEST(Elementwise, EachRegimeMatchesTheReferenceAroundItsBoundaries) {
  // Around a vector, a warp's batch of them, and a block's.
  for (const int64_t count : {3, 4, 5, 511, 512, 513, 4095, 4096, 4097}) {
    expect_regime("dense", {count}, {1, count});
    expect_regime("scalar", {count}, {});
    expect_regime("column", {3, 1}, {3, count});
  }
  expect_regime("general", {1000}, {1000}, {1});
  expect_regime("general", {3, 132}, {132});  // Too few rows for a team of their width.
  expect_regime("row", {4, 132}, {132});
  expect_regime("row", {4, 132}, {132}, {1});
  expect_regime("row", {341, 6}, {6});
  // From here on a team is whole warps.
  expect_regime("row", {1023, 6}, {6});
  expect_regime("row", {1024, 6}, {6});
  expect_regime("column", {70, 1}, {12});
  expect_regime("general", {7, 1}, {9});
  expect_regime("general", {4, 1, 12}, {5, 1});
}

TEST(Compare, TakesAColumnAgainstARowSixteenResultsAtATime) {
  const auto expect_outer = [](bool outer, const char* name, const std::vector<Tensor>& inputs) {
    SCOPED_TRACE(name + to_string(inputs[0].extents()) + to_string(inputs[1].extents()));
    for (const Tuning& tuning : {kTunings[0], kTunings[1], {{"elementwise_min_threads", 1}}}) {
      const Op op{.name = name, .tuning = tuning, .misaligned = {0, 1}};
      EXPECT_EQ(launches_of(op, inputs).names.back() == "elementwise_outer",
                outer && !tuning.contains("max_32_bit_span"));
      EXPECT_TRUE(devices_agree(op, inputs));
    }
  };
  const auto draw = [](DType type, const Extents& a, const Extents& b) {
    return std::vector{random_whole(type, a, 0, 3), random_whole(type, b, 0, 3, 2)};
  };
  for (const DType type : {kFloat32, kFloat64, kInt32, kInt64, kUint32, kUint64})
    for (const char* name : {"Equal", "Less", "GreaterOrEqual"}) {
      expect_outer(true, name, {random_edges(type, {40, 1}, 1), random_edges(type, {80}, 2)});
      expect_outer(true, name, draw(type, {1, 17}, {141, 1}));
    }
  expect_outer(false, "Less", draw(kInt64, {3000, 1}, {15}));
  expect_outer(true, "Less", draw(kInt64, {3000, 1}, {16}));
  expect_outer(true, "Less", draw(kInt64, {3001, 1}, {23}));
  expect_outer(false, "Less", draw(kInt64, {3, 1}, {1024}));  // Too few rows for such a team.
  expect_outer(true, "Less", draw(kInt64, {4, 1}, {1024}));
  expect_outer(true, "Less", draw(kInt64, {65, 1}, {259}));
  expect_outer(true, "Less", draw(kInt32, {1, 1040}, {300, 1}));
  expect_outer(false, "Less", draw(kInt16, {300, 1}, {16}));
  expect_outer(false, "Less", draw(kInt64, {300, 1}, {300, 16}));
}

TEST(Elementwise, CombinesAMatrixWithFourRowsAtATime) {
  const auto expect_planes = [](bool planes, Op op, DType type, const Extents& a,
                                const Extents& b) {
    SCOPED_TRACE(op.name + to_string(a) + to_string(b));
    op.tuning["elementwise_min_threads"] = 256;
    const std::vector inputs = {random_bits(type, a), random_bits(type, b, 2)};
    EXPECT_EQ(launches_of(op, inputs).has("elementwise_planes"), planes);
    EXPECT_TRUE(devices_agree(op, inputs));
  };
  expect_planes(true, {"And"}, kBool, {4, 1, 1, 128}, {1, 1, 128, 128});
  expect_planes(true, {"Sub"}, kFloat16, {1, 701, 24}, {4, 1, 24});
  expect_planes(true, {"Sub"}, kFloat32, {5, 1, 132}, {401, 132});
  expect_planes(false, {"Sub"}, kFloat32, {3, 1, 132}, {101, 132});
  expect_planes(false, {"Sub"}, kFloat32, {4, 1, 130}, {101, 130});
  expect_planes(false, {.name = "Sub", .misaligned = {1}}, kFloat32, {4, 1, 132}, {101, 132});
}

TEST(Elementwise, BroadcastsEverySizeOfElementFromAnyAlignment) {
  const std::pair<Extents, Extents> shapes[] = {{{5, 67}, {5, 67}},
                                                {{}, {335}},
                                                {{9, 48}, {48}},
                                                {{67, 5}, {67, 1}},
                                                {{2, 1, 3, 1, 17}, {4, 1, 2, 17}},
                                                {{3, 1, 48}, {1, 37, 48}},
                                                {{3, 37, 1}, {3, 1, 32}},
                                                {{3, 1, 1}, {1, 37, 16}},
                                                {{1, 37, 1}, {3, 37, 16}},
                                                {{0, 3}, {1, 3}},
                                                {{}, {}}};
  for (const DType type : {kUint8, kFloat16, kInt32, kFloat64})
    for (const auto& [a, b] : shapes)
      for (const char* name : {"Less", "Max"})
        for (const std::vector<int>& misaligned : {std::vector<int>{}, {0, 1}})
          EXPECT_TRUE(devices_agree(
              {.name = name, .tuning = kTunings[misaligned.size() / 2], .misaligned = misaligned},
              {random_bits(type, a), random_bits(type, b, 2)}))
              << name << " " << dtype_name(type) << to_string(a) << to_string(b);
}

TEST(Elementwise, TheCpuBroadcastsUniformTiledAndNarrowedOperands) {
  const std::pair<Extents, Extents> shapes[] = {{{3, 70, 131}, {3, 70, 1}},
                                                {{3, 170, 101}, {3, 1, 101}},
                                                {{2, 1, 40, 1}, {2, 30, 1, 130}},
                                                {{1, 300}, {250, 1}},
                                                {{3000, 1}, {1, 23}}};
  for (const auto& [a, b] : shapes) {
    for (const int64_t most : {40, 70'000}) {
      // The second range does not fit 16 bits.
      const std::vector inputs = {random_whole(DType::kInt64, a, -40, 40),
                                  random_whole(DType::kInt64, b, -most, most)};
      for (const char* name : {"Equal", "Less", "GreaterOrEqual", "BitwiseXor"}) {
        const Op op{.name = name};
        EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0]))
            << name << to_string(a) << to_string(b);
      }
    }
  }
}

TEST(Elementwise, InvertsWholeWords) {
  EXPECT_TRUE(devices_agree(Op{"Not"}, {random_whole(kBool, {2064}, 0, 1)}));
  for (const DType type : {kUint8, kInt16, kInt32, kUint64})
    EXPECT_TRUE(devices_agree(Op{"BitwiseNot"}, {random_bits(type, {2064})}));
}

TEST(Elementwise, CpuBitsDoNotDependOnWhereAThreadsShareEnds) {
  const auto on_cpu = [](const Op& op, const std::vector<Tensor>& inputs) {
    return run(Target::kCpu, op, inputs)[0];
  };
  const Tensor x = random_real(kFloat32, {130 * 1024}, -9, 9);
  EXPECT_TRUE(same(on_cpu({"Tanh"}, {x.view({1001}, 3)}), on_cpu({"Tanh"}, {x}).view({1001}, 3)));
  EXPECT_TRUE(same(on_cpu({"Exp"}, {x.view({1}, 5)}), on_cpu({"Exp"}, {x}).view({1}, 5)));
  for (const int64_t width : {5, 127, 128, 1030})
    for (const Extents& other : {Extents{width}, {x.size() / width, 1}}) {
      const std::vector inputs = {x.view({x.size() / width, width}), x.view(other, 1)};
      EXPECT_TRUE(same(on_cpu({"Less"}, inputs), run(Target::kReference, Op{"Less"}, inputs)[0]));
    }
}

TEST(Elementwise, TakesAnyExtentFromTheDeviceWithoutAWait) {
  const Tensor x = random_bits(kInt16, {20, 24});
  for (const int64_t keep : {0, 1, 13, 20}) {
    const std::pair<Extents, std::vector<DeviceSized>> cases[] = {
        {{20, 24}, {{0, 0, keep}, {1, 0, keep}}},
        {{20, 24}, {{0, 1, keep}, {1, 1, keep}}},
        {{24}, {{0, 0, keep}}},
        {{20, 1}, {{0, 1, keep}}},
        {{}, {{0, 0, keep}}},
        {{9, 1, 1}, {{0, 1, keep}, {1, 0, 4}}}};
    for (const auto& [extents, sized] : cases) {
      const Op op{.name = "BitwiseXor", .device_sized = sized};
      const std::vector inputs = {x, random_bits(kInt16, extents, 2)};
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
      EXPECT_TRUE(devices_agree(op, inputs)) << to_string(extents) << " keeping " << keep;
    }
  }
}

TEST(Elementwise, UnrelatedCountsMustMatchOrBeOne) {
  const std::vector inputs = {random_bits(kInt32, {6}), random_bits(kInt32, {7}, 2)};
  for (const int64_t keep : {1, 4})
    EXPECT_TRUE(devices_agree({.name = "Add", .device_sized = {{0, 0, 4}, {1, 0, keep}}}, inputs));
  EXPECT_TRUE(fails_with({.name = "Greater", .device_sized = {{0, 0, 4}, {1, 0, 3}}}, inputs,
                         "[4] and [3]"));
}

TEST(Elementwise, MovesLittleMoreThanItsCompulsoryBytes) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts bytes";
  const auto expect_lean = [](Op op, const std::vector<Tensor>& inputs) {
    op.tuning["elementwise_min_threads"] = 64;  // Threads take the runs that a large tensor gives.
    gpusim::reset_counters();
    const Tensor y = run(Target::kCuda, op, inputs)[0];
    const gpusim::Counters counters = gpusim::read_counters();
    int64_t compulsory = y.bytes();
    for (const Tensor& input : inputs) compulsory += input.bytes();
    const double moved = counters.global_read_bytes + counters.global_write_bytes;
    SCOPED_TRACE(op.name + to_string(inputs.back().extents()));
    EXPECT_GE(moved, compulsory);
    EXPECT_LE(moved, 1.1 * compulsory);
  };
  for (const auto& [op, type] : {std::pair{Op{"Less"}, kFloat32},
                                 {{"Equal"}, kInt64},
                                 {{"GreaterOrEqual"}, kFloat16},
                                 {{"And"}, kBool},
                                 {{"BitwiseXor"}, kInt32},
                                 {kShiftLeft, kUint16},
                                 {{"Div"}, kFloat32}})
    for (const Extents& other : {Extents{16, 2048}, {}, {2048}, {16, 1}})
      expect_lean(op, {random_bits(type, {16, 2048}), random_bits(type, other, 2)});
  expect_lean({"Not"}, {random_bits(kBool, {9001})});
  expect_lean({"BitwiseNot"}, {random_bits(kInt64, {9001})});
  expect_lean(cast_to(kFloat16), {random_bits(kFloat32, {9001})});
  expect_lean({"Where"},
              {random_bits(kBool, {20000}), random_bits(kFloat32, {20000}), floats({}, {0})});
}

}  // namespace
}  // namespace winnow::test
