#pragma once

#include <string_view>

namespace winnow {

struct DeviceChoice {
  enum class Kind { kAuto, kCpu, kCuda };

  Kind kind;
  int index = 0;

  // From "auto", "cpu", "cuda" or "cuda:N". Throws InvalidArgument on anything else.
  static DeviceChoice parse(std::string_view text);
};

}  // namespace winnow
