#include "backend/runtime/device_choice.h"

#include <charconv>

#include "core/errors.h"

namespace winnow {

DeviceChoice DeviceChoice::parse(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "auto") return {Kind::kAuto};
  if (text == "cpu") return {Kind::kCpu};
  if (text == "cuda") return {Kind::kCuda};
  if (text.starts_with(kNumbered)) {
    int index = -1;
    const char* last = text.data() + text.size();
    const char* parsed = std::from_chars(text.data() + kNumbered.size(), last, index).ptr;
    if (parsed == last && index >= 0) return {Kind::kCuda, index};
  }
  throw invalid("device '{}' is not one of auto, cpu, cuda and cuda:N", text);
}

}  // namespace winnow
