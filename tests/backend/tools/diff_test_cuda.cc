// Plants a wrong CUDA kernel, to show that a diff can fail, and what it then says.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <cstring>
#include <filesystem>
#include <limits>

#include "backend/tools/diff/difference.h"
#include "tests/support/harness.h"
#include "winnow/diff.h"
#include "winnow/io.h"

namespace winnow::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// A copy, whose CUDA kernel then sets one `byte` of the output `to` a value. With `in_graph`, it
// does so only in a CUDA graph.
CustomOp faulty_copy() {
  return {.domain = "test",
          .name = "Copy",
          .shape_rule = [](const Attributes&, auto inputs) { return CustomShapes{{inputs[0]}}; },
          .cpu =
              [](const Attributes&, auto inputs, auto outputs) {
                std::memcpy(outputs[0].mutable_data(), inputs[0].data(), inputs[0].bytes());
              },
          .cuda =
              [](const Attributes& attributes, const CustomLaunch& at) {
                auto* to = static_cast<char*>(at.outputs[0].data);
                cudaMemcpyAsync(to, at.inputs[0].data,
                                element_count(at.inputs[0].extents) * sizeof(float),
                                cudaMemcpyDeviceToDevice, at.stream);
                cudaStreamCaptureStatus status{};
                cudaStreamIsCapturing(at.stream, &status);
                if (attributes.has("in_graph") && status == cudaStreamCaptureStatusNone) return;
                cudaMemsetAsync(to + attributes.integer("byte"),
                                static_cast<int>(attributes.integer("to")), 1, at.stream);
              }};
}

Differ compare(const std::string& graph, const std::vector<Tensor>& inputs,
               const DiffOptions& options = {}) {
  const std::string model = R"(<ir_version: 10, opset_import: ["": 18, "test": 1]>)" + graph;
  Differ differ([=](const SessionOptions& variant) { return Session::from_bytes(model, variant); },
                {.threads = 1, .custom_ops = {faulty_copy()}}, options);
  DiffData data{"data"};
  for (const Tensor& input : inputs) data.inputs.push_back({"", input});
  differ.compare(data);
  return differ;
}

std::string text_of(const Differ& differ) { return differ.report(DiffFormat::kText); }

// The top byte of the third element turns 1 into 4.
constexpr const char* kPlanted = R"(g (float[4] x) => (float[4] y) {
  [before] a = Abs(x)
  [planted] b = test.Copy<byte = 11, to = 64>(a)
  [after] y = Neg(b)
})";

const Tensor& ones() {
  static const Tensor tensor = floats({4}, {1, 1, 1, 1});
  return tensor;
}

class Diff : public testing::Test {
  void SetUp() override { WINNOW_REQUIRE_GPU(); }
};

TEST_F(Diff, NamesThePlantedKernelAndNotThoseAfterIt) {
  const Differ differ = compare(kPlanted, {ones()});
  EXPECT_FALSE(differ.passed());
  EXPECT_THAT(
      text_of(differ),
      AllOf(HasSubstr("each node alone    DIFFERS  3 nodes, 2 bit for bit, 1 differing"),
            HasSubstr("end to end         DIFFERS  3 nodes, 1 bit for bit, 2 differing"),
            HasSubstr("first to differ: node 'planted' (Copy, on cuda), value 'b'"),
            HasSubstr("at [2]: 1 in the reference, 4 in the GPU run (absolute 3, "
                      "relative 3, 16777216 ULP)"),
            HasSubstr("0: 3 | 1: 0 | 2-3: 0 | 4-15: 0 | 16-255: 0 | 256-65535: 0 | 65536+: 1"),
            HasSubstr("would pass with --atol 3, or with --rtol 3")));
  EXPECT_TRUE(compare(kPlanted, {ones()}, {.absolute = {{"", 3}}}).passed());
  EXPECT_FALSE(compare(kPlanted, {ones()}, {.absolute = {{"", 2.99}}}).passed());
}

TEST_F(Diff, FailsOnAWrongKernelThatTheOutputsHide) {
  const Differ differ = compare(R"(g (float[4] x) => (float[4] y) {
    [planted] b = test.Copy<byte = 11, to = 64>(x)
    y = Sign(b)
  })",
                                {ones()});
  EXPECT_FALSE(differ.passed());
  EXPECT_THAT(text_of(differ), HasSubstr("the real plan      ok"));
}

TEST_F(Diff, FindsTheTripOfALoop) {
  // The byte is right for 1, and wrong for 2.
  const Differ differ = compare(R"(g (float[4] x) => (float[4] y) <int64 trips = {3}> {
    y = Loop(trips, , x) <body = b (int64 i, bool c, float[4] v) => (bool c, float[4] w) {
      [planted] u = test.Copy<byte = 3, to = 63>(v)
      w = Add(u, u)
    }>
  })",
                                {ones()});
  EXPECT_THAT(text_of(differ), HasSubstr("node 'planted' (Copy, on cuda, visit 2)"));
}

TEST_F(Diff, ChecksTheCapturedPlanAndFindsTheSwitchThatCuresIt) {
  const Differ differ = compare(R"(g (float[4] x) => (float[4] y) {
    a = Abs(x)
    b = test.Copy<byte = 11, to = 64, in_graph = 1>(a)
    y = Neg(b)
  })",
                                {ones()});
  EXPECT_FALSE(differ.passed());
  EXPECT_THAT(text_of(differ),
              AllOf(HasSubstr("each node alone    ok"), HasSubstr("the real plan      DIFFERS"),
                    HasSubstr("it passes without CUDA graphs")));
}

TEST_F(Diff, SaysThatRoundingFlippedATieInTopK) {
  const Differ differ = compare(R"(g (float[2, 2] x) => (v, i) <int64[1] k = {1}> {
    b = test.Copy<byte = 12, to = 1>(x)
    [top] v, i = TopK(b, k)
  })",
                                {floats({2, 2}, {0, 3, 1, 1})});
  EXPECT_FALSE(differ.passed());
  EXPECT_THAT(text_of(differ),
              AllOf(HasSubstr("each node alone    ok"), HasSubstr("first to differ: node 'top'"),
                    HasSubstr("flipped a near tie: candidates 0 and 1 are 1 and 1 in the "
                              "reference, but 1 and 1.0000001 here")));
}

TEST_F(Diff, SaysThatRoundingFlippedATieInNms) {
  const auto graph = [](const std::string& fault) {
    return R"(g (float[1, 2, 4] boxes, float[1, 1, 2] scores) => (kept) <int64 most = {2}> {
      s = test.Copy<)" +
           fault + R"(>(scores)
      kept = NonMaxSuppression(boxes, s, most)
    })";
  };
  const std::vector inputs = {floats({1, 2, 4}, {0, 0, 1, 1, 0, 0, 1, 1}),
                              floats({1, 1, 2}, {1, 1})};
  EXPECT_THAT(text_of(compare(graph("byte = 4, to = 1"), inputs)),
              HasSubstr("near tie: the scores of boxes 0 and 1 are 1 and 1"));
  EXPECT_THAT(text_of(compare(graph("byte = 7, to = 64"), inputs)), Not(HasSubstr("near tie")));
}

TEST_F(Diff, Fp64TellsWhichSideIsNearer) {
  EXPECT_THAT(text_of(compare(kPlanted, {ones()}, {.fp64 = true})),
              HasSubstr("off from fp64 by 0 in the reference and 3 in the GPU run: the reference "
                        "is nearer"));
}

TEST_F(Diff, ReportsAnErrorThatOnlyTheGpuMeets) {
  const Differ differ = compare(R"(g (float[4] x) => (y) {
    b = test.Copy<byte = 11, to = 64>(x)
    i = Cast<to = 7>(b)
    [lookup] y = Gather(x, i)
  })",
                                {ones()});
  EXPECT_FALSE(differ.passed());
  EXPECT_THAT(text_of(differ), HasSubstr("'lookup'"));
}

TEST_F(Diff, ReportsAnErrorThatOnlyTheReferenceMeets) {
  const Differ differ = compare(R"(g (float[4] x) => (y) {
    b = test.Copy<byte = 11, to = 63>(x)
    i = Cast<to = 7>(b)
    y = Gather(x, i)
  })",
                                {floats({4}, {1, 1, 4, 1})});
  EXPECT_FALSE(differ.passed());
  EXPECT_THAT(text_of(differ), HasSubstr("it gives a result, but the reference fails"));
}

TEST_F(Diff, ReproHoldsTheFailingNodeAlone) {
  const std::string folder = testing::TempDir() + "winnow_diff_repro";
  EXPECT_THAT(compare(kPlanted, {floats({4}, {-1, 1, -1, 1})}).write_repro(folder).value(),
              HasSubstr("'planted'"));
  const std::vector<NamedValue> inputs = load_values(folder + "/test_data_set_0/input_0.pb");
  const Value expected = load_values(folder + "/test_data_set_0/output_0.pb")[0].value;
  EXPECT_TRUE(same(inputs[0].value.tensor(), ones()));
  for (const std::string device : {"cpu", "cuda"}) {
    const Session session(folder + "/model.onnx",
                          {.device = device, .custom_ops = {faulty_copy()}});
    EXPECT_EQ(session.plan(inputs).nodes.size(), 1);
    EXPECT_EQ(mismatch(session.run(inputs)[0], expected).has_value(), device == "cuda");
  }
  std::filesystem::remove_all(folder);
}

TEST(Difference, BitsTellZerosApartAndTolerancesDoNot) {
  const Tensor plus = floats({1}, {0.0F}), minus = floats({1}, {-0.0F});
  EXPECT_FALSE(diff::measure(plus, minus, std::nullopt).passed());
  EXPECT_TRUE(diff::measure(plus, minus, Tolerance{}).passed());
}

TEST(Difference, NoToleranceExcusesNanOrInfinity) {
  using Limits = std::numeric_limits<float>;
  for (const float odd : {Limits::quiet_NaN(), Limits::infinity()}) {
    const Tensor special = floats({1}, {odd}), plain = floats({1}, {1});
    EXPECT_FALSE(diff::measure(special, plain, Tolerance{1e30, 1e30}).passed());
    EXPECT_FALSE(diff::measure(plain, special, Tolerance{1e30, 1e30}).passed());
    EXPECT_TRUE(diff::measure(special, special, Tolerance{}).passed());
  }
}

TEST(Difference, CountsUlpsInTheValuesOwnTypeAndAcrossZero) {
  const Tensor actual = make(DType::kFloat16, {3}, {1 + 0x1p-10, 0x1p-24, 2});
  const Tensor expected = make(DType::kFloat16, {3}, {1, -0x1p-24, 1});
  EXPECT_THAT(diff::measure(actual, expected, Tolerance{}).histogram,
              ElementsAre(0, 1, 1, 0, 0, 1, 0));
}

TEST(Difference, IntegersPastDoublesPrecisionMustBeEqual) {
  const diff::Difference difference =
      diff::measure(list({(int64_t{1} << 60) + 1}), list({int64_t{1} << 60}), Tolerance{1, 1});
  EXPECT_FALSE(difference.passed());
  EXPECT_EQ(difference.largest.absolute, 1);
}

}  // namespace
}  // namespace winnow::test
