#pragma once

#include "tests/support/harness.h"

namespace winnow::test {

// The model around one op, and the inputs to give it.
struct OpModel {
  std::string text;
  std::vector<NamedValue> inputs;
};

// The op's node has this name in it.
inline constexpr std::string_view kNodeUnderTest = "under_test";

OpModel make_op_model(const Op& op, const std::vector<Tensor>& inputs);

}  // namespace winnow::test
