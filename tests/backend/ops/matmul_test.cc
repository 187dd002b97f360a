// MatMul, Gemm, Einsum, and the products of quantised matrices.
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

constexpr DType kFloat = DType::kFloat32;

const Op kMatMul{"MatMul"};

// Sums of these are exact in every float type, so any order of summing gives the same bits.
Tensor small(Extents extents, DType type = kFloat, uint64_t seed = 1) {
  return random_whole(type, std::move(extents), 1, 3, seed);
}

Tensor other(Extents extents, DType type = kFloat) { return small(std::move(extents), type, 2); }

Op einsum(const std::string& equation) { return {"Einsum", "equation = \"" + equation + "\""}; }

TEST(MatMul, MultipliesMatricesAndVectors) {
  const Tensor a = floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor v = floats({3}, {1, 0, -1});
  EXPECT_TRUE(
      gives(kMatMul, {a, floats({3, 2}, {1, 0, 0, 1, 1, 1})}, {floats({2, 2}, {4, 5, 10, 11})}));
  EXPECT_TRUE(gives(kMatMul, {a, v}, {floats({2}, {-2, -2})}));
  EXPECT_TRUE(gives(kMatMul, {floats({2}, {1, 1}), a}, {floats({3}, {5, 7, 9})}));
  EXPECT_TRUE(gives(kMatMul, {v, v}, {floats({}, {2})}));
}

TEST(MatMul, BatchAxesBroadcastBothWays) {
  EXPECT_TRUE(gives(kMatMul, {floats({2, 1, 1, 1}, {1, 2}), floats({3, 1, 1}, {1, 10, 100})},
                    {floats({2, 3, 1, 1}, {1, 10, 100, 2, 20, 200})}));
  EXPECT_TRUE(gives(kMatMul, {floats({3, 1, 1}, {1, 10, 100}), floats({2, 1, 1, 1}, {1, 2})},
                    {floats({2, 3, 1, 1}, {1, 10, 100, 2, 20, 200})}));
  const std::pair<Extents, Extents> shapes[] = {
      {{4, 2, 3}, {3, 5}},       {{2, 3}, {4, 3, 5}},          {{2, 4, 2, 3}, {2, 4, 3, 5}},
      {{4, 2, 2, 3}, {2, 3, 5}}, {{2, 3, 2, 3}, {2, 1, 3, 5}}, {{2, 1, 3, 2, 3}, {4, 1, 3, 5}},
      {{3}, {2, 3, 5}}};
  for (const auto& [a, b] : shapes)
    EXPECT_TRUE(devices_agree(kMatMul, {small(a), other(b)})) << to_string(a) << to_string(b);
}

TEST(MatMul, EveryFloatTypeRunsOnBothDevices) {
  Op op = kMatMul;
  op.misaligned = {0, 1};
  const Op gemm{"Gemm", "alpha = 2.0, beta = 0.5, transB = 1"};
  for (const DType type : {DType::kFloat16, DType::kBFloat16, kFloat, DType::kFloat64}) {
    SCOPED_TRACE(dtype_name(type));
    EXPECT_TRUE(devices_agree(op, {small({7, 9}, type), other({9, 5}, type)}));
    EXPECT_TRUE(devices_agree(op, {small({2, 7, 9}, type), other({2, 9, 5}, type)}));
    EXPECT_TRUE(devices_agree(gemm, {small({7, 4}, type), other({5, 4}, type), small({5}, type)}));
  }
}

TEST(MatMul, HalvesAreSummedInFloat) {
  EXPECT_TRUE(gives(
      kMatMul, {make(DType::kFloat16, {3}, {2048, 1, 1}), make(DType::kFloat16, {3}, {1, 1, 1})},
      {make(DType::kFloat16, {}, {2050})}));
}

TEST(MatMul, FloatsKeepAllTheirBitsUnlessTf32IsAskedFor) {
  constexpr float kJustOverOne = 1 + 0x1p-20f;
  EXPECT_TRUE(gives(kMatMul, {floats({1}, {kJustOverOne}), floats({1}, {1})},
                    {floats({}, {kJustOverOne})}));
  Op tf32 = kMatMul;
  tf32.tuning["matmul_tf32"] = 1;
  EXPECT_TRUE(devices_agree(tf32,
                            {random_real(kFloat, {8, 8}, 1, 2), random_real(kFloat, {8, 8}, 1, 2)},
                            {.relative = 2e-3}));
}

TEST(MatMul, IntegersWrapAndStayOnTheCpu) {
  const Tensor a = make(DType::kInt32, {2}, {1 << 30, -3});
  EXPECT_TRUE(gives(kMatMul, {a, make(DType::kInt32, {2}, {4, 5})},
                    {make(DType::kInt32, {}, {-15})}, {}, /*cpu_only=*/true));
}

TEST(MatMul, AnEmptySumIsZero) {
  EXPECT_TRUE(gives(kMatMul, {small({2, 0}), small({0, 1})}, {floats({2, 1}, {0, 0})}));
  EXPECT_TRUE(gives(kMatMul, {small({0, 2, 3}), small({1, 3, 4})}, {floats({0, 2, 4}, {})}));
  EXPECT_TRUE(gives(kMatMul, {small({2, 3}), small({0, 3, 4})}, {floats({0, 2, 4}, {})}));
}

TEST(MatMul, TunedKernelsMatchTheReferenceAcrossTileEdges) {
  for (const DType type : {kFloat, DType::kFloat64}) {
    for (const int64_t rows : {1, 7, 193}) {
      for (const std::vector<int>& constants : {std::vector<int>{}, {1}}) {
        const std::vector inputs{small({rows, 257}, type), other({257, 35}, type)};
        const Op op{.name = "MatMul", .constants = constants};
        EXPECT_TRUE(same(run(Target::kCpu, op, inputs)[0], run(Target::kReference, op, inputs)[0]))
            << rows;
      }
    }
  }
  const std::vector batches{small({3, 64, 70}), other({3, 70, 65})};
  EXPECT_TRUE(
      same(run(Target::kCpu, kMatMul, batches)[0], run(Target::kReference, kMatMul, batches)[0]));
}

TEST(MatMul, RowsCountedOnTheDeviceCostNoWaitUnlessPaddingIsCostly) {
  const std::vector inputs{small({6, 2, 3}), other({3, 4})};
  Op op = kMatMul;
  for (const int64_t keep : {0, 4}) {
    op.device_sized = {{0, 0, keep}};
    EXPECT_TRUE(devices_agree(op, inputs));
  }
  EXPECT_EQ(launches_of(op, inputs).waits, 1);
  op.tuning["matmul_max_padded_terms"] = 100;
  EXPECT_TRUE(devices_agree(op, inputs));
  EXPECT_EQ(launches_of(op, inputs).waits, 2);
}

TEST(MatMul, OtherSizesOnTheDeviceAreReadBack) {
  const Op depth{.name = "MatMul", .device_sized = {{0, 1, 2}, {1, 0, 2}}};
  const Op columns{.name = "MatMul", .device_sized = {{1, 1, 2}}};
  for (const Op& op : {depth, columns})
    EXPECT_TRUE(devices_agree(op, {small({3, 5}), other({5, 4})}));
}

TEST(MatMul, NamesShapesThatDoNotFit) {
  EXPECT_TRUE(
      fails_with(kMatMul, {small({2, 3}), small({4, 2})}, "[2, 3] and [4, 2] do not multiply"));
}

TEST(Gemm, ScalesTransposesAndAddsTheBias) {
  const Op op{"Gemm", "alpha = 2.0, beta = 0.5, transA = 1, transB = 1"};
  EXPECT_TRUE(gives(
      op, {floats({2, 1}, {1, 2}), floats({3, 2}, {1, 0, 0, 1, 1, 1}), floats({3}, {2, 4, 6})},
      {floats({1, 3}, {3, 6, 9})}));
}

TEST(Gemm, DevicesAgreeOnEveryLayoutAndBiasShape) {
  for (const Extents& bias : {Extents{}, Extents{5}, Extents{3, 1}, Extents{3, 5}})
    EXPECT_TRUE(devices_agree(Op{"Gemm"}, {small({3, 4}), other({4, 5}), small(bias)}))
        << to_string(bias);
  EXPECT_TRUE(devices_agree(Op{"Gemm", "transA = 1"}, {small({4, 3}), other({4, 5})}));
  const Op counted{.name = "Gemm", .attributes = "transB = 1", .device_sized = {{0, 0, 2}}};
  EXPECT_TRUE(devices_agree(counted, {small({3, 4}), other({5, 4}), small({5})}));
  const Op packed{.name = "Gemm", .attributes = "transA = 1, transB = 1", .constants = {1}};
  EXPECT_TRUE(devices_agree(packed, {small({70, 64}), other({65, 70}), small({65})}));
  EXPECT_TRUE(
      fails_with(Op{"Gemm"}, {small({1, 4}), small({4, 5}), small({3, 5})}, "does not broadcast"));
}

TEST(Einsum, TransposesSumsAndTakesDiagonals) {
  const Tensor m = floats({2, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(gives(einsum("ji"), {m}, {floats({2, 2}, {1, 3, 2, 4})}));
  EXPECT_TRUE(gives(einsum("ij -> j"), {m}, {floats({2}, {4, 6})}));
  EXPECT_TRUE(gives(einsum("ii->i"), {m}, {floats({2}, {1, 4})}));
  EXPECT_TRUE(gives(einsum("ii"), {m}, {floats({}, {5})}));
  EXPECT_TRUE(gives(einsum("ij->i"), {small({2, 0})}, {floats({2}, {0, 0})}));
}

TEST(Einsum, ContractsSeveralOperandsAndBroadcasts) {
  const Tensor m = floats({2, 2}, {1, 2, 3, 4});
  const Tensor v = floats({2}, {1, 10});
  EXPECT_TRUE(gives(einsum("i,ij,j"), {v, m, v}, {floats({}, {451})}));
  EXPECT_TRUE(gives(einsum("i,i,i->"), {v, v, v}, {floats({}, {1001})}));
  EXPECT_TRUE(gives(einsum("ij,k->ki"), {m, v}, {floats({2, 2}, {3, 7, 30, 70})}));
  EXPECT_TRUE(gives(einsum("...i,...i"), {m, floats({1, 2}, {1, 10})}, {floats({2}, {21, 43})}));
  const std::vector batches{small({2, 3, 4}), other({2, 4, 5})};
  EXPECT_TRUE(gives(einsum("bij,bjk->bik"), batches, run(Target::kReference, kMatMul, batches)));
}

TEST(Einsum, AttentionScoresAreOneCallWithNoCopy) {
  const Launches launches =
      launches_of(einsum("bhqd,bhkd->bhqk"), {small({2, 3, 4, 5}), other({2, 3, 6, 5})});
  EXPECT_EQ(launches.names, std::vector<std::string>{"cublas_gemm_batched"});
}

TEST(Einsum, NamesWhatIsWrongWithAnEquation) {
  const Tensor m = small({2, 3});
  EXPECT_TRUE(fails_with(einsum("ij,jk"), {m, m}, "has length 2, but its label has 3"));
  EXPECT_TRUE(fails_with(einsum("ijk"), {m}, "does not fit shape [2, 3]"));
  EXPECT_TRUE(fails_with(einsum("ij,jk"), {m}, "a term for each of 1 inputs"));
  EXPECT_TRUE(fails_with(einsum("ij->ik"), {m}, "in no input"));
  EXPECT_TRUE(fails_with(einsum("i."), {m}, "only letters"));
}

TEST(MatMulInteger, TakesAZeroPointForEachRowAndColumn) {
  const auto bytes = [](Extents extents, const std::vector<double>& values) {
    return make(DType::kUint8, std::move(extents), values);
  };
  EXPECT_TRUE(gives(Op{"MatMulInteger"},
                    {bytes({2, 2}, {1, 2, 3, 4}), bytes({2, 2}, {0, 20, 30, 40}),
                     bytes({2}, {0, 5}), bytes({2}, {10, 0})},
                    {make(DType::kInt32, {2, 2}, {30, 100, 0, -80})}));
}

TEST(QLinearMatMul, RoundsToEvenAndSaturates) {
  const auto bytes = [](Extents extents, const std::vector<double>& values) {
    return make(DType::kInt8, std::move(extents), values);
  };
  const Tensor one = floats({}, {1}), zero = bytes({}, {0});
  EXPECT_TRUE(
      gives(Op{"QLinearMatMul"},
            {bytes({1, 1}, {5}), one, zero, bytes({1, 3}, {1, 100, -100}), floats({3}, {1, 1, 2}),
             bytes({3}, {0, 0, 0}), floats({}, {2}), bytes({}, {1})},
            {bytes({1, 3}, {3, 127, -128})}, {}, /*cpu_only=*/true));
}

TEST(RoiAlign, AveragesBilinearSamples) {
  const Op op{"RoiAlign", "output_width = 2, sampling_ratio = 1"};
  EXPECT_TRUE(gives(
      op, {floats({2, 1, 2, 2}, {0, 0, 0, 0, 1, 2, 3, 4}), floats({1, 4}, {0, 0, 2, 2}), list({1})},
      {floats({1, 1, 1, 2}, {2, 3})}));
}

TEST(RoiAlign, GivesThePositiveZeroAsAMaximum) {
  const Op op{"RoiAlign", R"(mode = "max", sampling_ratio = 1)"};
  EXPECT_TRUE(gives(
      op, {floats({1, 1, 2, 2}, {-0.0, -0.0, -0.0, -0.0}), floats({1, 4}, {0, 0, 2, 2}), list({0})},
      {floats({1, 1, 1, 1}, {0})}));
}

TEST(RoiAlign, DevicesGiveTheSameBitsInEachMode) {
  for (const DType type : {kFloat, DType::kFloat16, DType::kFloat64}) {
    for (const std::string mode :
         {R"(mode = "max", sampling_ratio = 2)",
          R"(coordinate_transformation_mode = "output_half_pixel")", "spatial_scale = 0.5"}) {
      const Op op{"RoiAlign", "output_height = 2, output_width = 3, " + mode};
      EXPECT_TRUE(devices_agree(
          op, {random_real(type, {2, 3, 6, 7}, -1, 1), random_real(type, {9, 4}, -4, 12),
               random_whole(DType::kInt64, {9}, 0, 1)}))
          << dtype_name(type) << mode;
    }
  }
}

TEST(RoiAlign, AHugeRegionTakesBoundedWork) {
  EXPECT_TRUE(
      gives(Op{"RoiAlign"},
            {small({1, 1, 2, 2}), floats({1, 4}, {-1e12f, -1e12f, 1e12f, 1e12f}), list({0})},
            {floats({1, 1, 1, 1}, {0})}, {.absolute = 1e-9}));
}

TEST(RoiAlign, TheCountOfRegionsStaysOnTheDevice) {
  const std::vector inputs{small({1, 2, 4, 4}), random_real(kFloat, {4, 4}, 0, 4),
                           list({0, 0, 0, 9})};
  for (const int64_t keep : {0, 3}) {
    const Op op{.name = "RoiAlign", .device_sized = {{1, 0, keep}, {2, 0, keep}}};
    EXPECT_TRUE(devices_agree(op, inputs));
    EXPECT_EQ(launches_of(op, inputs).waits, 1);
  }
}

TEST(RoiAlign, BothDevicesReportTheFirstBadImageIndex) {
  EXPECT_TRUE(
      fails_with(Op{"RoiAlign"}, {small({2, 1, 2, 2}), small({3, 4}), list({1, -7, 2})}, "-7"));
}

}  // namespace
}  // namespace winnow::test
