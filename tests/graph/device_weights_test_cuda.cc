// Initializers that the caller replaces by device tensors, in models that do not list them as
// inputs.
#include "allocator/cuda_handles.h"
#include "tests/support/models.h"

namespace winnow::test {
namespace {

class DeviceWeights : public testing::Test {
 protected:
  void SetUp() override { WINNOW_REQUIRE_GPU(); }

  static void write(const CudaTensor& to, const Tensor& from) {
    check_cuda(cudaMemcpy(to.data, from.data(), from.bytes(), cudaMemcpyHostToDevice), "copying");
    check_cuda(cudaDeviceSynchronize(), "copying");
  }

  static CudaTensor allocate_like(const Tensor& tensor) {
    void* data = nullptr;
    check_cuda(cudaMalloc(&data, tensor.bytes()), "allocating");
    return {tensor.type(), tensor.extents(), data, {data, CudaDeleter<cudaFree>{}}};
  }

  // Rewrites the weight `w` before each run: a traced one, a replayed one, and CUDA graphs.
  static Session expect_follows_updates(const std::string& graph, const Tensor& like,
                                        const std::vector<Tensor>& inputs) {
    const CudaTensor weight = allocate_like(like);
    Session session = open_graph(graph, {.device = "cuda", .device_weights = {{"w", weight}}});
    const Session on_cpu = open_graph(graph, {.device = "cpu", .overridable = {"w"}});
    const Tensor as_saved = open_graph(graph, {.device = "cpu"}).run(in_order(inputs))[0].tensor();
    for (uint64_t seed = 1; seed <= 4; ++seed) {
      const Tensor values = random_whole(like.type(), like.extents(), 10, 50, seed);
      write(weight, values);
      std::vector<NamedValue> with_weight = in_order(inputs);
      with_weight.push_back({"w", values});
      const Tensor result = session.run(in_order(inputs))[0].tensor();
      EXPECT_TRUE(same(result, on_cpu.run(with_weight)[0].tensor())) << seed;
      EXPECT_FALSE(same(result, as_saved)) << seed;
    }
    return session;
  }

  const Tensor pair_ = floats({2}, {1, 2});
};

TEST_F(DeviceWeights, AreNotFoldedOrMergedWithAnEqualConstant) {
  expect_follows_updates(
      R"(g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] v = {1, 2}> {
    a = Neg(v)  b = Neg(w)  c = Sub(a, b)  y = Add(x, c) })",
      pair_, {pair_});
}

TEST_F(DeviceWeights, LeaveTheOtherInputsInTheirPositions) {
  const Session session = expect_follows_updates(
      "g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Sub(x, w) }", pair_,
      {pair_});
  EXPECT_EQ(session.inputs().front().name, "x");
  EXPECT_FALSE(session.inputs().back().required);
}

TEST_F(DeviceWeights, ReachCublasAndCpuNodes) {
  const Tensor square = floats({2, 2}, {1, 2, 3, 4});
  for (const std::string node : {"MatMul(x, w)", "Det(w)"})
    expect_follows_updates(
        "g (float[2] x) => (float[] y) <float[2, 2] w = {1, 2, 3, 4}> { y = " + node + " }", square,
        {pair_});
}

TEST_F(DeviceWeights, OfAQuantisedTableAreConvertedOnlyWhereGathered) {
  const Session session = expect_follows_updates(
      R"(g (int64[1] i) => (float[1, 2] y) <int8[2, 2] w = {1, 2, 3, 4}, float[2] scale = {2, 4}> {
        table = DequantizeLinear<axis = 0>(w, scale)  y = Gather(table, i) })",
      make(DType::kInt8, {2, 2}, {1, 2, 3, 4}), {list({1})});
  const std::vector<PlannedNode> nodes = session.plan(in_order({list({1})})).nodes;
  EXPECT_LT(std::ranges::find(nodes, "Gather", &PlannedNode::op),
            std::ranges::find(nodes, "DequantizeLinear", &PlannedNode::op));
}

std::string branches(const std::string& else_values) {
  return R"(g (bool c) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[2] w) <float[2] w = {1, 2}> {},
    else_branch = e () => (float[2] q) <float[2] w = )" +
         else_values + "> { q = Neg(w) }> }";
}

TEST_F(DeviceWeights, MayLieInSubgraphs) {
  for (const double condition : {0, 1})
    expect_follows_updates(branches("{1, 2}"), pair_, {make(DType::kBool, {}, {condition})});
}

TEST_F(DeviceWeights, AreRefusedWhereTheyDoNotFit) {
  const auto opening = [](const std::string& graph, const char* name, const Tensor& like) {
    return [=] {
      open_graph(graph, {.device = "cuda", .device_weights = {{name, allocate_like(like)}}});
    };
  };
  const std::string graph =
      "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }";
  EXPECT_TRUE(throws<InvalidArgument>(opening(graph, "x", pair_), "no initializer 'x'"));
  EXPECT_TRUE(throws<InvalidArgument>(opening(graph, "w", list({1, 2})), "must be float[2]"));
  EXPECT_TRUE(throws<InvalidArgument>(opening(graph, "w", floats({1}, {1})), "must be float[2]"));
  EXPECT_TRUE(throws<Error>(opening(branches("{3, 4}"), "w", pair_), "different initializers"));
}

}  // namespace
}  // namespace winnow::test
