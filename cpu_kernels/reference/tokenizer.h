#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace winnow {

// Cuts UTF-8 text into tokens by patterns in RE2's syntax, of whose matches the longest counts.
class Tokenizer {
 public:
  enum class Patterns : std::uint8_t {
    kMatchTokens,  // There is one.
    kSeparate,     // Each cuts what those before it left. One that is empty parts all characters.
  };

  // Throws InvalidArgument on bad syntax. Tokens of fewer than `least_characters` are dropped.
  Tokenizer(const std::vector<std::string>& patterns, Patterns use, std::int64_t least_characters);

  // Throws InvalidArgument unless `text` is UTF-8.
  std::vector<std::string_view> tokens(std::string_view text) const;

 private:
  bool is_long_enough(std::string_view token) const;
  void add_matches(std::string_view text, std::vector<std::string_view>& tokens) const;
  void add_parts(std::string_view text, const re2::RE2& separator,
                 std::vector<std::string_view>& tokens) const;

  std::vector<std::shared_ptr<const re2::RE2>> patterns_;
  Patterns use_;
  std::int64_t least_characters_;
};

}  // namespace winnow
