#include <fmt/format.h>

#include <cmath>

#include "core/elements.h"
#include "tests/gpusim/counters.h"
#include "tests/support/harness.h"
#include "tests/support/instruction_sets.h"

namespace winnow::test {
namespace {

using enum DType;

constexpr Tolerance kSumOfFloats{.relative = 1e-5, .absolute = 2e-4};

Tensor bytes(DType type, Extents extents, uint64_t seed = 1) {
  return random_bits(type, std::move(extents), seed);
}

Tensor filled(DType type, Extents extents, int64_t value) {
  return random_whole(type, std::move(extents), value, value);
}

testing::AssertionResult tuned_agrees(const Op& op, const std::vector<Tensor>& inputs,
                                      Tolerance tolerance = {}) {
  return same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0], tolerance);
}

// The bytes that one run's kernels load.
double bytes_read(const Op& op, const std::vector<Tensor>& inputs) {
  gpusim::reset_counters();
  run(Target::kCuda, op, inputs);
  return static_cast<double>(gpusim::read_counters().global_read_bytes);
}

TEST(MatMulInteger, NoSumSaturatesOnAnyInstructionSet) {
  constexpr int64_t kDepth = 300;
  on_each_instruction_set([] {
    for (const int64_t weight : {-128, 127})
      EXPECT_TRUE(
          same(run(Target::kCpu, Op{"MatMulInteger"},
                   {filled(kUint8, {7, kDepth}, 255), filled(kInt8, {kDepth, 20}, weight)})[0],
               filled(kInt32, {7, 20}, kDepth * 255 * weight)));
  });
}

// Pairs of these codes add up to just what 16 bits hold, but for a few.
TEST(MatMulInteger, AFewLargeWeightsDoNotSaturateEither) {
  on_each_instruction_set([] {
    for (const int64_t usual : {-64, 64}) {
      Tensor b = filled(kInt8, {131, 70}, usual);
      for (int64_t at = 0; at < b.size(); at += 1511)
        b.mutable_values<int8_t>()[at] =
            static_cast<int8_t>(usual + usual / 64 * (1 + at % 2 * 62));
      for (const Tensor& a : {filled(kUint8, {5, 131}, 255), bytes(kUint8, {14, 131})})
        EXPECT_TRUE(tuned_agrees({.name = "MatMulInteger", .constants = {1}}, {a, b}));
    }
  });
}

TEST(MatMulInteger, TunedKernelsMatchTheReferenceAcrossTileEdges) {
  on_each_instruction_set([] {
    for (const int64_t rows : {1, 2, 3, 11, 197})
      for (const DType a : {kUint8, kInt8})
        for (const DType b : {kUint8, kInt8})
          EXPECT_TRUE(tuned_agrees({"MatMulInteger"}, {bytes(a, {rows, 67}), bytes(b, {67, 83}, 2),
                                                       bytes(a, {rows}, 3), bytes(b, {83}, 4)}))
              << rows;
  });
}

TEST(MatMulInteger, DevicesAgreeInEachRegime) {
  for (const int64_t rows : {1, 6, 70}) {
    for (const int64_t depth : {3, 132, 301}) {
      const DType a = rows == 6 ? kInt8 : kUint8, b = depth == 132 ? kUint8 : kInt8;
      const std::vector inputs{bytes(a, {rows, depth}), bytes(b, {depth, 70}, 2), bytes(a, {}, 3),
                               bytes(b, {70}, 4)};
      EXPECT_TRUE(devices_agree({.name = "MatMulInteger", .constants = {1}}, inputs));
      EXPECT_TRUE(devices_agree({.name = "MatMulInteger", .misaligned = {0}}, inputs));
      EXPECT_TRUE(devices_agree(
          {.name = "MatMulInteger", .constants = {1}, .device_sized = {{0, 0, rows / 2}}}, inputs));
    }
  }
}

TEST(MatMulInteger, BatchesHaveZeroPointsOfTheirOwn) {
  const Tensor a = bytes(kUint8, {2, 1, 5, 9}), b = bytes(kInt8, {3, 9, 18}, 2);
  for (const int64_t few : {0, 16}) {
    const Op op{.name = "MatMulInteger", .tuning = {{"quantized_max_few_rows", few}}};
    EXPECT_TRUE(devices_agree(op, {a, b, bytes(kUint8, {2, 1, 5, 1}), bytes(kInt8, {3, 1, 18})}));
    EXPECT_TRUE(devices_agree(op, {a, b, bytes(kUint8, {5}), bytes(kInt8, {18})}));
    EXPECT_TRUE(devices_agree(op, {bytes(kUint8, {9}), b}));
    EXPECT_TRUE(devices_agree(op, {a, bytes(kUint8, {9})}));
  }
  EXPECT_TRUE(tuned_agrees({"MatMulInteger"}, {a, b, bytes(kUint8, {2, 1, 1, 1})}));
}

TEST(MatMulInteger, AnEmptySumIsZero) {
  for (const std::vector<int>& constants : {std::vector<int>{}, {1}})
    EXPECT_TRUE(gives({.name = "MatMulInteger", .constants = constants},
                      {bytes(kUint8, {2, 0}), bytes(kInt8, {0, 17})},
                      {filled(kInt32, {2, 17}, 0)}));
}

TEST(MatMulInteger, OneRowReadsItsWeightsOnce) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts";
  const Op op{.name = "MatMulInteger", .constants = {1}};
  const std::vector inputs{bytes(kUint8, {1, 512}), bytes(kInt8, {512, 128})};
  EXPECT_EQ(launches_of(op, inputs).names, std::vector<std::string>{"integer_product_few_rows"});
  EXPECT_LT(bytes_read(op, inputs), 1.1 * inputs[1].bytes());
}

struct Blocks {
  int64_t rows, depth, columns;
  int bits = 4;
  int64_t block = 32;
  int level = 0;
  DType zeros = kUndefined;
  DType type = kFloat32;

  Op op() const {
    return {.name = "com.microsoft.MatMulNBits",
            .attributes = fmt::format("K = {}, N = {}, bits = {}, block_size = {}, "
                                      "accuracy_level = {}",
                                      depth, columns, bits, block, level),
            .constants = {1, 2}};
  }

  std::vector<Tensor> inputs() const {
    const int64_t blocks = ceil_div(depth, block);
    const Tensor zero_points = zeros == kUndefined ? Tensor()
                               : zeros == kUint8
                                   ? bytes(kUint8, {columns, ceil_div(blocks * bits, 8)})
                                   : random_real(zeros, {columns, blocks}, 0, 1 << bits);
    return {random_real(type, {rows, depth}, -1, 1),
            bytes(kUint8, {columns, blocks, block * bits / 8}),
            random_real(type, {columns, blocks}, -1.0 / (1 << bits), 1.0 / (1 << bits)),
            zero_points,
            {},
            random_real(type, {columns}, -1, 1, 2)};
  }
};

std::vector<Blocks> block_cases(int64_t rows) {
  return {{rows, 75, 70},
          {rows, 75, 70, 4, 16, 4, kUint8},
          {rows, 300, 19, 8, 128, 4, kUint8},
          {rows, 75, 19, 8, 16, 0, kFloat32},
          {rows, 100, 19, 2, 16, 0, kUint8}};
}

TEST(MatMulNBits, TunedKernelsMatchTheReference) {
  on_each_instruction_set([] {
    for (const int64_t rows : {1, 2, 5, 14})
      for (const Blocks& each : block_cases(rows))
        EXPECT_TRUE(tuned_agrees(each.op(), each.inputs(), kSumOfFloats)) << each.op().attributes;
  });
}

TEST(MatMulNBits, DevicesAgreeInEachRegime) {
  for (const int64_t rows : {1, 6, 17})
    for (const Blocks& each : block_cases(rows))
      EXPECT_TRUE(devices_agree(each.op(), each.inputs(), kSumOfFloats)) << each.op().attributes;

  // Deeper than shared memory holds, with weights that are no constants.
  const Blocks deep{3, 2100, 3, 4, 64, 4};
  Op op = deep.op();
  op.constants = {};
  op.misaligned = {0, 1};
  op.device_sized = {{0, 0, 2}};
  EXPECT_TRUE(devices_agree(op, deep.inputs(), kSumOfFloats));
}

TEST(MatMulNBits, TakesNarrowFloats) {
  for (const DType type : {kFloat16, kBFloat16}) {
    for (const int64_t rows : {1, 17}) {
      const Blocks narrow{.rows = rows, .depth = 64, .columns = 20, .zeros = type, .type = type};
      const double error = type == kFloat16 ? 4e-3 : 3e-2;
      EXPECT_TRUE(devices_agree(narrow.op(), narrow.inputs(), {error, error}));
    }
  }
}

TEST(MatMulNBits, ANaNReachesOnlyItsRow) {
  for (const int level : {0, 4}) {
    const Blocks blocks{.rows = 2, .depth = 40, .columns = 3, .level = level};
    std::vector<Tensor> inputs = blocks.inputs();
    inputs[0].mutable_values<float>()[45] = NAN;
    const Tensor y = run(Target::kCpu, blocks.op(), inputs)[0];
    for (int i = 0; i < y.size(); ++i) EXPECT_EQ(std::isnan(y.values<float>()[i]), i >= 3);
    EXPECT_TRUE(devices_agree(blocks.op(), inputs, kSumOfFloats));
  }
}

TEST(MatMulNBits, ChecksItsWeights) {
  const Blocks blocks{1, 64, 4};
  const auto with = [&](int input, const Tensor& x) {
    std::vector<Tensor> inputs = blocks.inputs();
    inputs[input] = x;
    return inputs;
  };
  EXPECT_TRUE(fails_with(blocks.op(), with(0, filled(kFloat32, {1, 63}, 1)), "do not multiply"));
  EXPECT_TRUE(fails_with(blocks.op(), with(1, bytes(kUint8, {4, 1, 16})), "must have 32 bytes"));
  EXPECT_TRUE(fails_with(blocks.op(), with(2, filled(kFloat32, {4}, 1)), "needs 2 scales"));
  EXPECT_TRUE(fails_with(blocks.op(), with(2, filled(kFloat32, {7}, 1)), "4 equal columns"));
  EXPECT_TRUE(fails_with(blocks.op(), with(5, filled(kFloat32, {3}, 1)), "the bias must have"));
}

TEST(MatMulNBits, OneRowReadsItsWeightsOnce) {
  if (!gpusim::active()) GTEST_SKIP() << "only gpusim counts";
  const Blocks blocks{.rows = 1, .depth = 1024, .columns = 128, .type = kFloat16};
  const std::vector<Tensor> inputs = blocks.inputs();
  EXPECT_EQ(launches_of(blocks.op(), inputs).names,
            std::vector<std::string>{"block_product_few_rows"});
  EXPECT_LT(bytes_read(blocks.op(), inputs), 1.1 * (inputs[1].bytes() + inputs[2].bytes()));
}

// Halves of whole numbers meet every tie.
Tensor awkward_reals(DType type, Extents extents) {
  std::vector<double> values = to_doubles(random_whole(kInt32, extents, -700, 700));
  for (double& value : values) value /= 4;
  std::ranges::copy(std::array<double, 4>{NAN, INFINITY, -INFINITY, 6e4}, values.begin());
  return make(type, std::move(extents), values);
}

TEST(QuantizeLinear, RoundsToEvenAndSaturates) {
  on_each_instruction_set([] {
    EXPECT_TRUE(gives(
        {"QuantizeLinear"},
        {floats({6}, {1, 3, -1, 1e30, -INFINITY, NAN}), floats({}, {2}), make(kInt8, {}, {-3})},
        {make(kInt8, {6}, {-3, -1, -3, 127, -128, -3})}));
  });
}

TEST(QuantizeLinear, DevicesGiveTheSameBitsBothWays) {
  for (const DType reals : {kFloat32, kFloat16}) {
    for (const DType codes : {kUint8, kInt8, kUint16, kInt4}) {
      for (const Extents& parameters : {Extents{}, {11}, {3, 3, 5}}) {
        const std::string blocks = parameters.size() == 3 ? "block_size = 4" : "";
        const Tensor scale =
            parameters.empty() ? make(reals, {}, {0.5}) : random_real(reals, parameters, 0.3, 2);
        Tensor zero = random_whole(codes == kInt4 ? kInt8 : codes, parameters, 1, 7);
        zero = Tensor(codes, parameters, zero.mutable_data(), zero.owner());
        const std::vector inputs{awkward_reals(reals, {3, 11, 5}), scale, zero};
        EXPECT_TRUE(devices_agree({"QuantizeLinear", blocks}, inputs));
        const Tensor x = run(Target::kReference, Op{"QuantizeLinear", blocks}, inputs)[0];
        EXPECT_TRUE(devices_agree({"DequantizeLinear", blocks}, {x, scale, zero}));
      }
    }
  }
}

TEST(DynamicQuantizeLinear, DevicesGiveTheSameBits) {
  Tensor with_nan = random_real(kFloat32, {50, 101}, -1, 3);
  with_nan.mutable_values<float>()[77] = NAN;
  for (const int64_t rescanned : {0, 1 << 14}) {
    Op op{.name = "DynamicQuantizeLinear",
          .outputs = 3,
          .tuning = {{"quantized_max_rescanned", rescanned}}};
    for (const Tensor& x : {with_nan, random_real(kFloat32, {37}, -3, -1), floats({0}, {}),
                            floats({2}, {0, 0}), awkward_reals(kFloat32, {9})})
      EXPECT_TRUE(devices_agree(op, {x}));
    op.device_sized = {{0, 0, 3}};
    EXPECT_TRUE(devices_agree(op, {with_nan}));
  }
}

TEST(MatMul, AFewRowsStreamThroughWideAndDeepWeights) {
  on_each_instruction_set([] {
    for (const int64_t rows : {1, 3})
      for (const Extents& b : {Extents{2003, 131}, {35, 4100}})
        EXPECT_TRUE(tuned_agrees({"MatMul"}, {random_whole(kFloat32, {rows, b[0]}, -3, 3),
                                              random_whole(kFloat32, b, -3, 3)}));
  });
}

}  // namespace
}  // namespace winnow::test
