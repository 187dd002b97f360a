#include "json_outline.h"

#include <fmt/format.h>
#include <winnow/error.h>

namespace server {
namespace {

constexpr int kListDepth = 3;  // As in {"inputs": [{"data": [
constexpr int kMaxDepth = 32;
constexpr std::size_t kMaxOutlineBytes = 1 << 20;

// The position of the quote that ends a string, or the last position.
std::size_t end_of_string(std::span<const char> json, std::size_t at) {
  for (++at; at < json.size(); at += json[at] == '\\' ? 2 : 1)
    if (json[at] == '"') return at;
  return json.size() - 1;
}

bool is_space(char letter) {
  return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
}

// The same for the bracket that ends a list.
std::size_t end_of_list(std::span<char> json, std::size_t at) {
  for (std::size_t depth = 0; at < json.size(); ++at) {
    char& letter = json[at];
    if (letter == '"') at = end_of_string(json, at);
    if (is_space(letter)) letter = ' ';
    if (letter == '[') ++depth;
    if (letter == ']' && --depth == 0) return at;
  }
  return json.size() - 1;
}

}  // namespace

JsonOutline outline_of(std::span<char> json) {
  JsonOutline outline;
  int depth = 0;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const std::size_t start = at;
    const char letter = json[at];
    if (letter == '[' && depth == kListDepth) {
      at = end_of_list(json, at);
      outline.text += fmt::format("[{}]", outline.lists.size());
      outline.lists.emplace_back(&json[start], at + 1 - start);
    } else if (is_space(letter)) {
      if (!outline.text.ends_with(' ')) outline.text += ' ';
    } else {
      if (letter == '"') at = end_of_string(json, at);
      if (letter == '[' || letter == '{') ++depth;
      if (letter == ']' || letter == '}') --depth;
      outline.text.append(&json[start], at + 1 - start);
    }
    if (depth > kMaxDepth)
      throw winnow::InvalidArgument(fmt::format("it nests deeper than {}", kMaxDepth));
    if (outline.text.size() > kMaxOutlineBytes)
      throw winnow::LimitExceeded(
          fmt::format("without its data, it passes the limit of {} bytes", kMaxOutlineBytes));
  }
  return outline;
}

}  // namespace server
