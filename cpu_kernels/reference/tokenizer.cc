#include "cpu_kernels/reference/tokenizer.h"

#include <re2/re2.h>
#include <utf8proc.h>

#include "core/errors.h"

namespace winnow {
namespace {

// The bytes of the character at `position`, or 1 at the end.
std::size_t character_bytes(std::string_view text, std::size_t position) {
  if (position >= text.size()) return 1;
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t bytes =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + position),
                       static_cast<utf8proc_ssize_t>(text.size() - position), &character);
  if (bytes < 0) throw invalid("{:?} is not UTF-8", text);
  return bytes;
}

int64_t count_characters(std::string_view text) {
  int64_t count = 0;
  for (std::size_t at = 0; at < text.size(); at += character_bytes(text, at)) ++count;
  return count;
}

struct Match {
  std::size_t begin;
  std::size_t end;
};

std::optional<Match> next_match(const RE2& pattern, std::string_view text, std::size_t from) {
  absl::string_view match;
  if (from >= text.size() || !pattern.Match(text, from, text.size(), RE2::UNANCHORED, &match, 1))
    return std::nullopt;
  const std::size_t begin = match.data() - text.data();
  return Match{begin, begin + match.size()};
}

}  // namespace

Tokenizer::Tokenizer(const std::vector<std::string>& patterns, Patterns use,
                     int64_t least_characters)
    : use_(use), least_characters_(least_characters) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(true);
  const bool parts_characters = patterns.size() == 1 && patterns[0].empty();
  if (parts_characters) use_ = Patterns::kMatchTokens;
  for (const std::string& pattern : patterns) {
    patterns_.push_back(std::make_shared<const RE2>(parts_characters ? "(?s)." : pattern, options));
    if (!patterns_.back()->ok())
      throw invalid("pattern {:?} is not valid: {}", pattern, patterns_.back()->error());
  }
}

std::vector<std::string_view> Tokenizer::tokens(std::string_view text) const {
  std::vector<std::string_view> found;
  if (count_characters(text) == 0) return found;
  if (use_ == Patterns::kMatchTokens) {
    add_matches(text, found);
    return found;
  }
  found = {text};
  for (const auto& separator : patterns_)
    for (const std::string_view part : std::exchange(found, {})) add_parts(part, *separator, found);
  return found;
}

bool Tokenizer::is_long_enough(std::string_view token) const {
  return count_characters(token) >= least_characters_;
}

void Tokenizer::add_matches(std::string_view text, std::vector<std::string_view>& tokens) const {
  std::size_t from = 0;
  while (const auto match = next_match(*patterns_[0], text, from)) {
    const std::string_view token = text.substr(match->begin, match->end - match->begin);
    const bool counts = is_long_enough(token);
    if (counts) tokens.push_back(token);
    from = counts ? match->end : match->begin + character_bytes(text, match->begin);
  }
}

void Tokenizer::add_parts(std::string_view text, const RE2& separator,
                          std::vector<std::string_view>& tokens) const {
  for (std::size_t from = 0; from < text.size();) {
    const Match match = next_match(separator, text, from).value_or(Match{text.size(), text.size()});
    const std::string_view token = text.substr(from, match.begin - from);
    if (is_long_enough(token)) tokens.push_back(token);
    // A separator that matches nothing takes one character.
    from = match.end > match.begin ? match.end : match.begin + character_bytes(text, match.begin);
  }
}

}  // namespace winnow
