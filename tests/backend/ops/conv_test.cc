// Conv and ConvTranspose on every device, and the passes around them.

#include "tests/gpusim/counters.h"
#include "tests/support/models.h"
#include "tests/support/op_model.h"

namespace winnow::test {
namespace {

using enum DType;

// Sums of these are exact in any order, and in any of the types.
Tensor small(Extents extents, DType type = kFloat32, uint64_t seed = 1) {
  return random_whole(type, std::move(extents), -2, 2, seed);
}

struct Layer {
  const char* attributes;
  Extents x, weights;
};

// As ONNX has it, and as the passes leave it.
void expect_agreement(const std::string& name, const Layer& layer, int64_t channels,
                      DType type = kFloat32) {
  SCOPED_TRACE(name + " " + layer.attributes);
  const std::vector<Tensor> inputs = {small(layer.x, type), small(layer.weights, type, 2),
                                      small({channels}, type, 3)};
  const Op op{name, layer.attributes};
  EXPECT_TRUE(devices_agree(op, inputs));

  const OpModel model =
      make_op_model({.name = name, .attributes = op.attributes, .constants = {1, 2}}, inputs);
  const Tensor expected = run(Target::kReference, op, inputs)[0];
  for (const std::string& device : devices()) {
    const Session session = Session::from_bytes(model.text, {.device = device, .fusion = false});
    EXPECT_TRUE(same(session.run(model.inputs)[0].tensor(), expected)) << device;
  }
}

TEST(Conv, AgreesInEveryGeometry) {
  for (const Layer& layer : std::vector<Layer>{
           {"pads = [1, 1], strides = [2]", {2, 3, 9}, {4, 3, 3}},
           {"pads = [1, 1, 1, 1]", {2, 3, 5, 4}, {4, 3, 3, 3}},
           {"group = 2, dilations = [2, 1], strides = [1, 3]", {1, 4, 7, 8}, {6, 2, 3, 2}},
           {"group = 3, pads = [1, 0, 1, 0]", {1, 3, 4, 4}, {6, 1, 3, 1}},
           {"pads = [0, 2, 1, 0]", {2, 2, 4, 5}, {3, 2, 2, 3}},
           {R"(auto_pad = "SAME_UPPER", strides = [2, 2])", {1, 2, 6, 6}, {2, 2, 3, 3}},
           {R"(auto_pad = "SAME_LOWER", strides = [2, 2])", {1, 2, 6, 6}, {2, 2, 3, 3}},
           {"pads = [3, 1, 2, 1], strides = [4, 1]", {1, 2, 3, 3}, {2, 2, 1, 1}},
           {"pads = [2, 0], strides = [9]", {1, 1, 3}, {1, 1, 1}},
           {"pads = [1, 0, 1, 0, 1, 1], dilations = [1, 2, 1]", {2, 2, 3, 4, 3}, {3, 2, 2, 2, 3}}})
    expect_agreement("Conv", layer, layer.weights[0]);
}

TEST(ConvTranspose, AgreesInEveryGeometry) {
  for (const Layer& layer : std::vector<Layer>{
           {"strides = [2]", {2, 3, 4}, {3, 4, 3}},
           {"strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 0]",
            {2, 3, 3, 2},
            {3, 4, 3, 3}},
           {"strides = [3, 1], dilations = [1, 2]", {1, 2, 2, 3}, {2, 4, 2, 2}},
           {"pads = [0, 2, 1, 0]", {1, 2, 4, 4}, {2, 4, 2, 3}},
           {"strides = [2, 2], pads = [3, 0, 2, 0]", {1, 2, 4, 2}, {2, 4, 2, 2}},
           {"strides = [2, 2], output_shape = [9, 4]", {1, 2, 3, 2}, {2, 4, 2, 3}},
           {R"(auto_pad = "SAME_UPPER", strides = [2, 2])", {1, 2, 3, 3}, {2, 4, 3, 3}},
           {"group = 2, strides = [2, 1, 2]", {2, 4, 2, 3, 2}, {4, 2, 2, 1, 3}}})
    expect_agreement("ConvTranspose", layer, 4);
}

TEST(Conv, TakesBothSmallFloats) {
  for (const DType type : {kFloat16, kBFloat16})
    for (const char* name : {"Conv", "ConvTranspose"})
      expect_agreement(name, {"pads = [1, 0, 0, 1]", {2, 3, 4, 4}, {3, 3, 2, 2}}, 3, type);
}

TEST(Conv, TakesEmptyTensors) {
  for (const char* name : {"Conv", "ConvTranspose"})
    expect_agreement(name, {"", {0, 2, 3, 3}, {2, 2, 2, 2}}, 2);
  EXPECT_TRUE(gives({"Conv", "pads = [1, 1]"},
                    {floats({1, 1, 0}, {}), floats({1, 1, 1}, {2}), floats({1}, {5})},
                    {floats({1, 1, 2}, {5, 5})}));
}

TEST(Conv, TakesABatchThatOnlyTheDeviceKnows) {
  const std::vector<Tensor> inputs = {small({5, 2, 4, 4}), small({2, 2, 3, 3}), small({2})};
  for (const char* name : {"Conv", "ConvTranspose"}) {
    for (const int64_t keep : {0, 3}) {
      Op op{.name = name, .attributes = "pads = [0, 1, 1, 1]", .device_sized = {{0, 0, keep}}};
      EXPECT_TRUE(devices_agree(op, inputs));
      EXPECT_EQ(launches_of(op, inputs).waits, 1);
      op.tuning["conv_max_padded_terms"] = 100;
      EXPECT_TRUE(devices_agree(op, inputs));
      EXPECT_EQ(launches_of(op, inputs).waits, 2);
    }
  }
}

TEST(Conv, FailsAlikeEverywhere) {
  EXPECT_TRUE(fails_with({.name = "Conv", .device_sized = {{0, 0, 1}}},
                         {small({2, 2, 3}), small({2, 2, 1, 1})}, "[1, 2, 3]"));
  EXPECT_TRUE(fails_with({"Conv"}, {small({1, 3, 4}), small({2, 2, 1})}, "3 input channels"));
}

TEST(Conv, LeavesToTheCpuWhatCudnnLacks) {
  for (const auto& [type, extents] :
       {std::pair(kFloat32, Extents(6, 2)), {kFloat64, Extents(4, 2)}}) {
    const std::vector<Tensor> inputs = {small(extents, type), small(extents, type)};
    EXPECT_FALSE(launches_of(Op{"Conv"}, inputs).has("cudnn_conv"));
  }
}

TEST(Conv, RepeatsItsBitsWhateverTheAlignmentAndTheRun) {
  WINNOW_REQUIRE_GPU();
  // One pixel is in both layouts at once, so cuDNN could read it where it lies.
  const std::vector<Tensor> inputs = {random_real(kFloat32, {3, 40, 1, 1}, -1, 1),
                                      random_real(kFloat32, {40, 40, 1, 1}, -1, 1, 2)};
  for (const char* name : {"Conv", "ConvTranspose"}) {
    const Tensor first = run(Target::kCuda, Op{name}, inputs)[0];
    EXPECT_TRUE(same(run(Target::kCuda, Op{name}, inputs)[0], first));
    EXPECT_TRUE(same(run(Target::kCuda, {.name = name, .misaligned = {0, 1}}, inputs)[0], first));
  }
}

TEST(Conv, KeepsAllOfAFloatsBitsUnlessTf32IsAskedFor) {
  WINNOW_REQUIRE_GPU();
  const std::string graph = R"(
    g (float[1, 8, 8, 8] x, float[8, 8, 1, 1] w) => (float[?] a, float[?] b, float[?] c) {
      a = Conv(x, w)
      b = ConvTranspose(x, w)
      matrix = Squeeze(w)
      c = MatMul(x, matrix)
    })";
  constexpr double kPrecise = 1 + 0x1p-15;
  const std::vector<NamedValue> inputs =
      in_order({make(kFloat32, {1, 8, 8, 8}, std::vector(512, kPrecise)),
                make(kFloat32, {8, 8, 1, 1}, std::vector(64, 1.0))});
  for (const Value& y : open_graph(graph, {.device = "cuda"}).run(inputs))
    EXPECT_EQ(y.tensor().values<float>()[0], 8 * kPrecise);
  if (!gpusim::active()) return;  // A card may round, but need not.
  for (const Value& y : open_graph(graph, {.device = "cuda", .tf32 = true}).run(inputs))
    EXPECT_EQ(y.tensor().values<float>()[0], 8);
}

TEST(Conv, TakesTheLeanestAlgorithmWhereWorkspaceIsShort) {
  for (const char* name : {"Conv", "ConvTranspose"})
    EXPECT_TRUE(devices_agree({.name = name, .tuning = {{"conv_max_workspace_bytes", 0}}},
                              {small({1, 2, 4, 4}), small({2, 2, 2, 2})}));
}

}  // namespace
}  // namespace winnow::test
