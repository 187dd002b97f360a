#include <cublas_v2.h>

#include <cmath>

#include "tests/gpusim/tests/support.h"

namespace gpusim {
namespace {

// C = 2 * op(A) * B + beta * C, with B of 3 x 2.
struct Product {
  cublasHandle_t handle = nullptr;
  cublasOperation_t op = CUBLAS_OP_N;
  const void* a = upload<float>({1, 2, 3, 4, 5, 6});
  const void* b = upload<float>({1, 0, 1, 0, 1, 0});
  float* c = upload<float>({NAN, NAN, NAN, NAN});
  int lda = 2;
  float beta = 0;
  cudaDataType type = CUDA_R_32F;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;

  Product() { EXPECT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS); }

  cublasStatus_t run() const {
    const float alpha = 2;
    return cublasGemmEx(handle, op, CUBLAS_OP_N, 2, 2, 3, &alpha, a, type, lda, b, type, 3, &beta,
                        c, CUDA_R_32F, 2, compute, CUBLAS_GEMM_DEFAULT);
  }

  std::vector<float> result() const {
    EXPECT_EQ(run(), CUBLAS_STATUS_SUCCESS);
    return download(c, 4);
  }
};

TEST(Cublas, MultipliesColumnMajorMatrices) {
  Product product;
  EXPECT_EQ(product.result(), (std::vector<float>{12, 16, 6, 8}));
  product.op = CUBLAS_OP_T;
  product.lda = 3;
  product.beta = 1;
  EXPECT_EQ(product.result(), (std::vector<float>{20, 36, 10, 18}));
}

TEST(Cublas, ReadsBothSmallFloats) {
  Product product;
  for (const auto& [type, one] : {std::pair{CUDA_R_16F, 0x3c00}, std::pair{CUDA_R_16BF, 0x3f80}}) {
    product.type = type;
    product.a = product.b = upload(std::vector<uint16_t>(6, one));
    EXPECT_EQ(product.result(), std::vector<float>(4, 6));
  }
}

TEST(Cublas, StridesThroughBatchesInOneCapturedLaunch) {
  const cublasHandle_t handle = Product().handle;
  const cudaStream_t stream = new_stream();
  const double* a = upload<double>({1, 2, 3, 4});
  double* c = upload<double>({7, 7, 7});
  const double one = 1, zero = 0;
  cublasSetStream(handle, stream);
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT_EQ(cublasGemmStridedBatchedEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &one, a,
                                       CUDA_R_64F, 1, 2, a, CUDA_R_64F, 2, 0, &zero, c, CUDA_R_64F,
                                       1, 2, 2, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT),
            CUBLAS_STATUS_SUCCESS);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamEndCapture(stream, &graph));
  ok(cudaGraphInstantiate(&executable, graph));
  EXPECT_EQ(download(c, 3), (std::vector<double>{7, 7, 7}));
  reset_counters();
  ok(cudaGraphLaunch(executable, stream));
  EXPECT_EQ(download(c, 3), (std::vector<double>{5, 7, 11}));
  EXPECT_EQ(read_counters().launches, active() ? 1 : 0);
}

TEST(Cublas, LosesPrecisionOnlyWhereTf32IsAllowed) {
  GPUSIM_REQUIRE();
  Product product;
  product.a = upload(std::vector<float>(6, 1 + 0x1p-15f));
  EXPECT_EQ(product.result()[2], 2 + 0x1p-14f);
  cublasSetMathMode(product.handle, CUBLAS_TF32_TENSOR_OP_MATH);
  EXPECT_EQ(product.result()[2], 2);
}

TEST(Cublas, RefusesBadArguments) {
  Product product;
  EXPECT_EQ(cublasSetWorkspace(product.handle, allocate(1024) + 1, 1024),
            CUBLAS_STATUS_INVALID_VALUE);
  product.op = CUBLAS_OP_T;
  EXPECT_EQ(product.run(), CUBLAS_STATUS_INVALID_VALUE);
  product.op = CUBLAS_OP_N;
  product.compute = CUBLAS_COMPUTE_16F;
  EXPECT_EQ(product.run(), CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST(Cublas, IsSeenByTheCheckers) {
  expect_fault_only_if_planted("cublasGemm: out-of-bounds read", [](bool planted) {
    Product product;
    product.lda += planted;
    product.run();
  });
  expect_fault_only_if_planted("cublasGemm: C overlaps", [](bool planted) {
    Product product;
    if (planted) product.c = static_cast<float*>(const_cast<void*>(product.a));
    product.run();
  });
  expect_fault_only_if_planted("cublasGemm: missing order", [](bool planted) {
    const Product product;
    product.run();
    if (!planted) ok(cudaDeviceSynchronize());
    cublasSetStream(product.handle, new_stream());
    product.run();
  });
  expect_fault_only_if_planted("cublasGemm: read of uninitialised", [](bool planted) {
    Product product;
    if (planted) product.a = allocate<float>(6);
    product.run();
    product.beta = 1;
    product.run();
  });
}

}  // namespace
}  // namespace gpusim
