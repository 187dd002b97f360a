#include "cpu_kernels/image/decode.h"

#include <string_view>

#include "cpu_kernels/image/formats.h"

namespace winnow {
namespace {

using namespace image;
using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  Tensor (*decode)(Bytes, CpuContext&);
};

constexpr Signature kSignatures[] = {
    {"BM", decode_bmp},
    {"\xff\xd8", decode_jpeg},
    {"\0\0\0\x0cjP"sv, decode_jpeg2000},
    {"\xff\x4f\xff\x51", decode_jpeg2000},
    {"\x89PNG", decode_png},
    {"P", decode_pnm},
    {"II", decode_tiff},
    {"MM", decode_tiff},
    {"RIFF", decode_webp},
};

Tensor decode_any(Bytes file, CpuContext& context) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  try {
    for (const Signature& signature : kSignatures)
      if (text.starts_with(signature.start)) return signature.decode(file, context);
  } catch (const Undecodable&) {
    // ONNX asks for an empty image, and no error.
  }
  return context.allocate(DType::kUint8, {0, 0, kRgb});
}

// By the weights of ITU-R BT.601, in 16-bit fixed point.
uint8_t luma(const uint8_t* rgb) {
  return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16;
}

}  // namespace

Tensor decode_image(std::span<const uint8_t> file, PixelFormat format, CpuContext& context) {
  Tensor decoded = decode_any(file, context);
  const int64_t height = decoded.extents()[0], width = decoded.extents()[1];
  const int64_t channels = decoded.extents()[2];
  if (format == PixelFormat::kRgb && channels == kRgb) return decoded;

  Tensor result =
      context.allocate(DType::kUint8, {height, width, format == PixelFormat::kGray ? 1 : kRgb});
  const uint8_t* from = bytes_of(decoded);
  uint8_t* to = bytes_of(result);
  for (int64_t pixel = 0; pixel < height * width; ++pixel, from += channels) {
    if (format == PixelFormat::kGray) {
      *to++ = luma(from);
    } else {
      for (int k = 0; k < kRgb; ++k) *to++ = from[format == PixelFormat::kBgr ? kRgb - 1 - k : k];
    }
  }
  return result;
}

}  // namespace winnow
