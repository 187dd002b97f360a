#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace server {

// A request's JSON with the lists of each input cut out. As a tree, JSON takes up to a hundred
// times its size, so only the outline becomes one, and the lists are read straight into tensors.
struct JsonOutline {
  std::string text;  // Where a list was, this has [N], its position in `lists`.
  std::vector<std::string_view> lists;
};

// Finds strings and brackets, and leaves the rest to a parser. It turns line breaks and tabs
// between values into spaces, since the parser's errors would quote each as eight bytes.
JsonOutline outline_of(std::span<char> json);

}  // namespace server
