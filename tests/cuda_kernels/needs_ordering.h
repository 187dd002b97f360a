// Plants a fault in a protocol between blocks, and expects gpusim to catch it.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <string>

#include "tests/gpusim/drop_order.h"
#include "tests/gpusim/protocol.h"

namespace winnow::test {

// With its acquires taken as relaxed, and again with its releases, `run` must race in `kernel`.
// Only gpusim sees races, so on a GPU this does nothing.
inline void expect_needs_ordering(const std::string& kernel, const std::function<void()>& run) {
  if (!gpusim::active()) return;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const bool drops_acquires : {false, true}) {
    const auto run_weakened = [&] {
      unsetenv(gpusim::kJournalVariable);  // Or the launcher would fail the whole test program.
      gpusim::drop_order(drops_acquires, !drops_acquires);
      run();
    };
    EXPECT_EXIT(run_weakened(), testing::ExitedWithCode(gpusim::kFaultStatus),
                kernel + ".*global memory race");
  }
}

}  // namespace winnow::test
