// A product's bits do not depend on where the caller's tensors lie.
#include <random>

#include "allocator/cuda_handles.h"
#include "tests/support/models.h"

namespace winnow::test {
namespace {

Tensor random_floats(const Extents& extents, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(element_count(extents));
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return Tensor::of(extents, values);
}

// `shift` floats past an aligned address.
CudaTensor upload(const Tensor& tensor, int shift) {
  void* block = nullptr;
  check_cuda(cudaMalloc(&block, tensor.bytes() + shift * sizeof(float)), "allocating");
  float* data = static_cast<float*>(block) + shift;
  check_cuda(cudaMemcpy(data, tensor.data(), tensor.bytes(), cudaMemcpyHostToDevice), "copying");
  return {tensor.type(), tensor.extents(), data, {block, CudaDeleter<cudaFree>{}}};
}

void expect_same_bits(const char* graph, const Extents& a_shape, const Extents& b_shape) {
  const Session session = open_graph(graph, {.device = "cuda"});
  const Tensor a = random_floats(a_shape, 1), b = random_floats(b_shape, 2);
  const Tensor expected = session.run(in_order({a, b}))[0].tensor();
  for (const auto& [a_shift, b_shift, y_shift] :
       {std::array{0, 0, 0}, std::array{1, 0, 0}, std::array{0, 2, 0}, std::array{0, 0, 3}}) {
    const CudaTensor x = upload(a, a_shift), w = upload(b, b_shift);
    const CudaTensor y = upload(random_floats(expected.extents(), 3), y_shift);
    const PendingRun run =
        session.enqueue({{"a", x}, {"b", w}}, {.outputs = {{"y", y.data, expected.bytes()}}});
    EXPECT_TRUE(same(run.download()[0], expected)) << a_shift << b_shift << y_shift;
  }
}

TEST(MatMulAlignment, ChangesNoBit) {
  WINNOW_REQUIRE_GPU();
  expect_same_bits("g (float[n, k] a, float[k, m] b) => (float[n, m] y) { y = MatMul(a, b) }",
                   {3, 512}, {512, 8});
  expect_same_bits(
      "g (float[k, n] a, float[m, k] b) => (float[n, m] y) { y = Gemm<transA=1, transB=1>(a, b) }",
      {65, 3}, {5, 65});
  expect_same_bits(
      "g (float[2, 1, n, k] a, float[3, k, m] b) => (float[2, 3, n, m] y) { y = MatMul(a, b) }",
      {2, 1, 3, 33}, {3, 33, 5});
}

}  // namespace
}  // namespace winnow::test
