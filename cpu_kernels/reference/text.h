// Work on single strings. Nothing here depends on a locale.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace winnow {

// As Python's str.split. An empty delimiter stands for runs of ASCII white space, and a negative
// `max_splits` for no limit.
std::vector<std::string_view> split_text(std::string_view text, std::string_view delimiter,
                                         std::int64_t max_splits);

enum class LetterCase : std::uint8_t { kLower, kUpper };

// By Unicode's one-to-one mappings. Throws InvalidArgument unless `text` is UTF-8.
std::string with_case(std::string_view text, LetterCase letter_case);

// A regular expression in RE2's syntax. Matching takes linear time and is thread-safe.
class Pattern {
 public:
  explicit Pattern(const std::string& pattern);  // Throws InvalidArgument on bad syntax.

  bool matches_whole(std::string_view text) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

// The x86 32-bit variant.
std::uint32_t murmur_hash3(std::span<const std::byte> bytes, std::uint32_t seed);

}  // namespace winnow
