#pragma once

#include <cctype>
#include <string>
#include <string_view>

#include "tests/gpusim/ptx/syntax.h"

namespace gpusim::ptx {

// Splits PTX into names, numbers, .directives, strings and single marks.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  bool done() const { return token_.empty(); }
  std::string_view peek() const { return token_; }
  bool at_directive() const { return token_.starts_with('.'); }
  bool at_number() const { return !done() && std::isdigit(token_[0]); }

  std::string_view take() {
    if (done()) throw Unsupported{"the PTX ends early"};
    const std::string_view taken = token_;
    next();
    return taken;
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    next();
    return true;
  }

  void expect(std::string_view token) {
    if (accept(token)) return;
    throw Unsupported{"expected '" + std::string(token) + "' before '" + std::string(token_) +
                      std::string(rest_.substr(0, rest_.find('\n'))) + "'"};
  }

  void skip_line() {
    skip_past("\n");
    next();
  }

  // Takes everything from the current '{' to its '}'.
  std::string_view take_braces() {
    const char* begin = token_.data();
    size_t length = 0;
    for (int depth = 1; depth > 0; ++length) {
      if (length >= rest_.size()) throw Unsupported{"a '{' is never closed"};
      depth += (rest_[length] == '{') - (rest_[length] == '}');
    }
    rest_.remove_prefix(length);
    next();
    return {begin, length + 1};
  }

 private:
  void skip_past(std::string_view end) {
    const size_t at = rest_.find(end);
    rest_.remove_prefix(at == rest_.npos ? rest_.size() : at + end.size());
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (rest_.starts_with("//")) {
        skip_past("\n");
      } else if (rest_.starts_with("/*")) {
        skip_past("*/");
      } else if (std::isspace(rest_[0])) {
        rest_.remove_prefix(1);
      } else {
        return;
      }
    }
  }

  static bool is_word(char c) { return std::isalnum(c) || c == '_' || c == '$'; }

  size_t token_length() const {
    const char first = rest_[0];
    if (first == '"') return rest_.find('"', 1) + 1;
    if (!is_word(first) && first != '%' && first != '.') return 1;
    const bool takes_dots = first == '%' || std::isdigit(first);  // %tid.x and 1.5
    size_t length = 1;
    while (length < rest_.size()) {
      if (rest_.substr(length).starts_with("::")) {
        length += 2;
      } else if (is_word(rest_[length]) || (takes_dots && rest_[length] == '.')) {
        ++length;
      } else {
        break;
      }
    }
    return length;
  }

  void next() {
    skip_blanks();
    token_ = rest_.substr(0, rest_.empty() ? 0 : token_length());
    rest_.remove_prefix(token_.size());
  }

  std::string_view rest_;
  std::string_view token_;
};

}  // namespace gpusim::ptx
