#include "cpu_kernels/tuned/vnni_targets.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <functional>

#include "tests/cpu_kernels/plain_dispatch.h"

namespace winnow {
namespace {

// Calls through a pointer reach the copy that the linker kept, as all do without optimisation.
TEST(VnniTargets, AreChosenOnlyByTheKernelsThatHaveThem) {
  constexpr int64_t kWithoutVnni = HWY_AVX3 | HWY_AVX2, kWithVnni = kWithoutVnni | HWY_AVX3_DL;
  EXPECT_EQ(plain_dispatch_index(kWithVnni), plain_dispatch_index(kWithoutVnni));

  hwy::ChosenTarget chosen;
  chosen.Update(kWithVnni);
  EXPECT_NE(std::invoke(&hwy::ChosenTarget::GetIndex, chosen), plain_dispatch_index(kWithVnni));
}

}  // namespace
}  // namespace winnow
