// ONNX's strings are UTF-8, and NumPy's are UTF-32. Both throw InvalidArgument on invalid text.
#pragma once

#include <string>
#include <string_view>

namespace winnow {

void append_utf8(std::string& text, char32_t point);
std::u32string decode_utf8(std::string_view text);

}  // namespace winnow
