// Windows bitmaps: paletted or direct, raw or run-length coded.
#include <algorithm>
#include <bit>

#include "core/elements.h"
#include "cpu_kernels/image/formats.h"

namespace winnow::image {
namespace {

uint32_t read_little_endian(Bytes file, int64_t at, int bytes) {
  require(at + bytes <= std::ssize(file));
  uint32_t value = 0;
  for (int k = 0; k < bytes; ++k) value |= uint32_t{file[at + k]} << 8 * k;
  return value;
}

enum Compression : uint32_t { kRaw, kRuns8, kRuns4, kBitFields };

struct Header {
  int64_t pixels_at;
  int64_t palette_at;
  int64_t width;
  int64_t height;
  bool top_down = false;
  int depth;  // Bits in a pixel.
  int palette_entry_bytes;
  uint32_t compression = kRaw;
  uint32_t masks[kRgb] = {0xff0000, 0xff00, 0xff};
};

Header read_header(Bytes file) {
  constexpr int kFileHeaderBytes = 14, kOs2HeaderBytes = 12, kMasksAt = 54;
  const auto field = [&](int at, int bytes) { return read_little_endian(file, at, bytes); };
  const int64_t header_bytes = field(kFileHeaderBytes, 4);
  Header header{.pixels_at = field(10, 4), .palette_at = kFileHeaderBytes + header_bytes};
  if (header_bytes == kOs2HeaderBytes) {
    header.width = field(18, 2);
    header.height = field(20, 2);
    header.depth = static_cast<int>(field(24, 2));
    header.palette_entry_bytes = kRgb;
  } else {
    const int64_t signed_height = static_cast<int32_t>(field(22, 4));
    header.width = static_cast<int32_t>(field(18, 4));
    header.height = std::abs(signed_height);
    header.top_down = signed_height < 0;
    header.depth = static_cast<int>(field(28, 2));
    header.palette_entry_bytes = kRgba;
    header.compression = field(30, 4);
  }
  for (int k = 0; k < kRgb; ++k) {
    if (header.depth == 16) header.masks[k] = 0x7c00 >> 5 * k;
    if (header.compression == kBitFields) header.masks[k] = field(kMasksAt + 4 * k, 4);
  }
  require(header.depth == 24 ||
          (header.depth <= 32 && std::has_single_bit<uint32_t>(header.depth)));
  require(header.compression <= kBitFields);
  return header;
}

class Decoder {
 public:
  Decoder(Bytes file, const Header& header, uint8_t* pixels)
      : file_(file), header_(header), pixels_(pixels) {}

  void read_rows() const {
    const int64_t pitch = round_up(header_.width * header_.depth, 32) / 8;
    for (int64_t y = 0; y < header_.height; ++y)
      for (int64_t x = 0; x < header_.width; ++x)
        paint(x, y, sample(header_.pixels_at + y * pitch, x));
  }

  void read_runs() const {
    enum Escape { kEndOfRow, kEndOfImage, kMove };
    require(header_.depth == (header_.compression == kRuns8 ? 8 : 4));
    for (int64_t at = header_.pixels_at, x = 0, y = 0; y < header_.height; at += 2) {
      const int64_t count = byte(at), code = byte(at + 1);
      if (count > 0) {
        for (int64_t k = 0; k < count; ++k) paint(x++, y, sample(at + 1, k % (8 / header_.depth)));
      } else if (code == kEndOfRow) {
        x = 0;
        ++y;
      } else if (code == kEndOfImage) {
        return;
      } else if (code == kMove) {
        at += 2;
        x += byte(at);
        y += byte(at + 1);
      } else {
        for (int64_t k = 0; k < code; ++k) paint(x++, y, sample(at + 2, k));
        at += round_up(code * header_.depth, 16) / 8;
      }
    }
  }

 private:
  uint32_t byte(int64_t at) const { return read_little_endian(file_, at, 1); }

  // Pixel number `index` of those packed from byte `at` on.
  uint32_t sample(int64_t at, int64_t index) const {
    const int depth = header_.depth;
    const int64_t bit = index * depth;
    if (depth >= 8) return read_little_endian(file_, at + bit / 8, depth / 8);
    return byte(at + bit / 8) >> (8 - depth - bit % 8) & ((1u << depth) - 1);
  }

  void paint(int64_t x, int64_t y, uint32_t value) const {
    if (x >= header_.width) return;
    uint8_t* to =
        pixels_ + ((header_.top_down ? y : header_.height - 1 - y) * header_.width + x) * kRgb;
    for (int k = 0; k < kRgb; ++k) {
      const uint32_t mask = header_.masks[k];
      if (header_.depth <= 8) {
        to[k] = byte(header_.palette_at + value * header_.palette_entry_bytes + kRgb - 1 - k);
      } else {
        to[k] = mask != 0 ? to_8_bits(value & mask, mask) : 0;
      }
    }
  }

  Bytes file_;
  Header header_;
  uint8_t* pixels_;
};

}  // namespace

Tensor decode_bmp(Bytes file, CpuContext& context) {
  const Header header = read_header(file);
  const bool has_runs = header.compression == kRuns8 || header.compression == kRuns4;
  require(header.width > 0 && (has_runs || header.width * header.height / 8 <= std::ssize(file)));
  Tensor pixels = allocate_pixels(context, header.height, header.width, kRgb);
  const Decoder decoder(file, header, bytes_of(pixels));
  if (has_runs) {
    fill_zero(pixels);  // Runs may skip pixels.
    decoder.read_runs();
  } else {
    decoder.read_rows();
  }
  return pixels;
}

}  // namespace winnow::image
