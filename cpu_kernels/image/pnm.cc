// Netpbm's bitmaps, graymaps and pixmaps: P1 to P3 as text, and P4 to P6 as bytes.
#include <algorithm>

#include "cpu_kernels/image/formats.h"

namespace winnow::image {
namespace {

class Scanner {
 public:
  explicit Scanner(Bytes file) : rest_(file) {}

  int64_t byte() {
    require(!rest_.empty());
    const uint8_t first = rest_.front();
    rest_ = rest_.subspan(1);
    return first;
  }

  // Skips white space and comments before it.
  int64_t digit() {
    for (bool in_comment = false;;) {
      const int64_t next = byte();
      in_comment = next == '#' || (in_comment && next != '\n' && next != '\r');
      if (in_comment || next <= ' ') continue;
      require(is_digit(next));
      return next - '0';
    }
  }

  int64_t number() {
    constexpr int64_t kLargest = 1 << 30;
    int64_t value = digit();
    while (!rest_.empty() && is_digit(rest_.front())) {
      value = value * 10 + byte() - '0';
      require(value <= kLargest);
    }
    return value;
  }

 private:
  static bool is_digit(int64_t character) { return character >= '0' && character <= '9'; }

  Bytes rest_;
};

// In a bitmap, 1 is black.
void read_bitmap_row(Scanner& scanner, bool is_text, int64_t width, uint8_t* to) {
  int64_t bits = 0;
  for (int64_t x = 0; x < width; ++x, to += kRgb) {
    if (!is_text && x % 8 == 0) bits = scanner.byte();
    const bool black = (is_text ? scanner.digit() : bits >> (7 - x % 8) & 1) != 0;
    std::fill_n(to, kRgb, black ? 0 : 255);
  }
}

uint8_t read_sample(Scanner& scanner, bool is_text, int64_t most) {
  int64_t sample = is_text ? scanner.number() : scanner.byte();
  if (!is_text && most > 255) sample = sample << 8 | scanner.byte();
  return to_8_bits(std::min(sample, most), most);
}

}  // namespace

Tensor decode_pnm(Bytes file, CpuContext& context) {
  enum Kind { kBitmap, kGraymap, kPixmap, kKinds };
  Scanner scanner(file.subspan(1));
  const int64_t variant = scanner.byte() - '1';
  require(variant >= 0 && variant < 2 * kKinds);
  const bool is_text = variant < kKinds;
  const int64_t kind = variant % kKinds;
  const int64_t width = scanner.number();
  const int64_t height = scanner.number();
  const int64_t most = kind == kBitmap ? 1 : scanner.number();
  require(most > 0 && width * height / 8 <= std::ssize(file));
  scanner.byte();  // One white space ends the header.

  Tensor pixels = allocate_pixels(context, height, width, kRgb);
  uint8_t* const to = bytes_of(pixels);
  if (kind == kBitmap) {
    for (int64_t y = 0; y < height; ++y)
      read_bitmap_row(scanner, is_text, width, to + y * width * kRgb);
  } else {
    const int copies = kind == kGraymap ? kRgb : 1;
    for (int64_t at = 0; at < pixels.size(); at += copies)
      std::fill_n(to + at, copies, read_sample(scanner, is_text, most));
  }
  return pixels;
}

}  // namespace winnow::image
