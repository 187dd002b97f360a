#include "cuda_kernels/fusion/kernel_compiler.h"

#include <gmock/gmock.h>

#include "allocator/cuda_handles.h"
#include "cuda_kernels/fusion/nvrtc.h"
#include "tests/support/harness.h"

namespace winnow::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kEmptyKernel = "extern \"C\" __global__ void winnow_fused() {}";

TEST(Nvrtc, GivesACubinAndPtxForACardThatItKnows) {
  const KernelImage image = Nvrtc(90).compile(kEmptyKernel);
  EXPECT_THAT(image.cubin, StartsWith("\177ELF"));
  EXPECT_THAT(image.ptx, HasSubstr(".target sm_90"));
  EXPECT_NE(Nvrtc(90).identity(), Nvrtc(80).identity());
}

TEST(Nvrtc, GivesOnlyPtxForANewerCardAndNothingForAnOlder) {
  const KernelImage image = Nvrtc(990).compile(kEmptyKernel);
  EXPECT_EQ(image.cubin, "");
  EXPECT_THAT(image.ptx, HasSubstr(".entry winnow_fused"));
  EXPECT_THAT(Nvrtc(30).failure(), HasSubstr("sm_30"));
}

TEST(KernelCompiler, ASourceThatFailsGivesItsCauseAndSpoilsNoOther) {
  WINNOW_REQUIRE_GPU();
  KernelCompiler compiler(75);  // No other card takes its cubins, so the PTX has to serve.
  const std::string sources[] = {kEmptyKernel, "#error out of order\n"};
  EXPECT_THAT(compiler.kernels_for(sources, {""}).failure, HasSubstr("out of order"));
  const CompiledKernels first = compiler.kernels_for({sources, 1}, {""});
  ASSERT_EQ(first.failure, "");
  EXPECT_EQ(cudaLaunchKernel(first.kernels.at(0), {1}, {1}, nullptr, 0, nullptr), cudaSuccess);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(compiler.kernels_for({sources, 1}, {""}).kernels, first.kernels);
}

}  // namespace
}  // namespace winnow::test
