#include "cpu_kernels/reference/text.h"

#include <re2/re2.h>
#include <utf8proc.h>

#include <bit>

#include "core/errors.h"

namespace winnow {
namespace {

constexpr std::string_view kWhiteSpace = " \t\n\v\f\r";

void skip_white_space(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
}

RE2::Options quiet_options() {
  RE2::Options options;
  options.set_log_errors(false);
  return options;
}

// Up to four bytes, little-endian, mixed for MurmurHash3.
uint32_t scrambled(std::span<const std::byte> bytes) {
  uint32_t word = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) word |= static_cast<uint32_t>(bytes[i]) << (8 * i);
  return std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
}

}  // namespace

std::vector<std::string_view> split_text(std::string_view text, std::string_view delimiter,
                                         int64_t max_splits) {
  const bool on_white_space = delimiter.empty();
  std::vector<std::string_view> parts;
  if (on_white_space) {
    skip_white_space(text);
    text = text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
    if (text.empty()) return parts;
  }
  while (std::ssize(parts) != max_splits) {
    const std::size_t at = on_white_space ? text.find_first_of(kWhiteSpace) : text.find(delimiter);
    if (at == std::string_view::npos) break;
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + delimiter.size());
    if (on_white_space) skip_white_space(text);
  }
  parts.push_back(text);
  return parts;
}

std::string with_case(std::string_view text, LetterCase letter_case) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    utf8proc_int32_t letter = 0;
    const auto* const rest = reinterpret_cast<const uint8_t*>(text.data() + at);
    const auto length = utf8proc_iterate(rest, text.size() - at, &letter);
    if (length < 0) throw invalid("string {:?} is not UTF-8 at byte {}", text, at);
    at += length;
    letter =
        letter_case == LetterCase::kLower ? utf8proc_tolower(letter) : utf8proc_toupper(letter);
    uint8_t encoded[4];
    result.append(encoded, encoded + utf8proc_encode_char(letter, encoded));
  }
  return result;
}

Pattern::Pattern(const std::string& pattern)
    : compiled_(std::make_shared<const RE2>(pattern, quiet_options())) {
  if (!compiled_->ok()) throw invalid("pattern {:?} is not valid: {}", pattern, compiled_->error());
}

bool Pattern::matches_whole(std::string_view text) const {
  return RE2::FullMatch(text, *compiled_);
}

uint32_t murmur_hash3(std::span<const std::byte> bytes, uint32_t seed) {
  uint32_t hash = seed;
  std::span<const std::byte> rest = bytes;
  for (; rest.size() >= 4; rest = rest.subspan(4))
    hash = std::rotl(hash ^ scrambled(rest.first(4)), 13) * 5 + 0xe6546b64U;
  hash ^= scrambled(rest) ^ static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return hash ^ hash >> 16;
}

}  // namespace winnow
