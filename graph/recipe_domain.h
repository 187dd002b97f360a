#pragma once

#include <string_view>

namespace winnow {

// The domain of the ONNX functions that recipes write into a model. Other runtimes run their
// bodies, and winnow has kernels for them.
inline constexpr std::string_view kRecipeDomain = "winnow.recipes";

}  // namespace winnow
