#include "graph/files/utf8.h"

#include <bit>

#include "core/errors.h"

namespace winnow {
namespace {

// Each byte after the first is 10xxxxxx.
constexpr int kTailBits = 6;
constexpr int kTailMask = 0x3f;
constexpr int kTailMark = 0x80;
constexpr char32_t kLastPoint = 0x10ffff;

}  // namespace

void append_utf8(std::string& text, char32_t point) {
  if (point > kLastPoint) throw invalid("{:#x} is no Unicode character", uint32_t{point});
  const int tails = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  constexpr int kHeadMarks[] = {0x00, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kHeadMarks[tails] | point >> (tails * kTailBits));
  for (int tail = tails - 1; tail >= 0; --tail)
    text += static_cast<char>(kTailMark | (point >> (tail * kTailBits) & kTailMask));
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string points;
  for (std::size_t at = 0; at < text.size();) {
    const auto head = static_cast<uint8_t>(text[at++]);
    const int marks = std::countl_one(head);
    char32_t point = head & (0xff >> marks);
    bool is_valid = marks != 1 && marks <= 4;
    for (int tail = 1; is_valid && tail < marks; ++tail) {
      is_valid = at < text.size() && std::countl_one(static_cast<uint8_t>(text[at])) == 1;
      if (is_valid) point = point << kTailBits | (text[at++] & kTailMask);
    }
    if (!is_valid || point > kLastPoint) throw invalid("the string {:?} is not UTF-8", text);
    points += point;
  }
  return points;
}

}  // namespace winnow
