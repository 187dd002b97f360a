#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace winnow::test {

// Calls `check` with the tuned CPU kernels held to the baseline, to AVX2, and then to nothing.
template <typename Check>
void on_each_instruction_set(const Check& check) {
  // A better target has a lower bit.
  for (const int64_t disabled : {2 * HWY_AVX2 - 1, HWY_AVX2 - 1, 0LL}) {
    SCOPED_TRACE(testing::Message() << "without Highway's targets " << std::hex << disabled);
    hwy::DisableTargets(disabled);
    check();
  }
}

}  // namespace winnow::test
