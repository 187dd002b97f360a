// The formats that libraries decode. None of them is allowed to print.
#include <openjpeg.h>
#include <png.h>
#include <tiffio.h>
#include <turbojpeg.h>
#include <webp/decode.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <memory>

#include "cpu_kernels/image/formats.h"

namespace winnow::image {
namespace {

template <typename T, typename Release>
std::unique_ptr<T, Release> own(T* handle, Release release) {
  require(handle != nullptr);
  return {handle, release};
}

// A file in memory, for the libraries that read through callbacks.
struct Cursor {
  Bytes file;
  uint64_t at = 0;

  static Cursor& from(void* opaque) { return *static_cast<Cursor*>(opaque); }

  uint64_t read(void* to, uint64_t wanted) {
    const Bytes rest = file.subspan(std::min<uint64_t>(at, file.size()));
    const uint64_t count = std::min<uint64_t>(wanted, rest.size());
    std::memcpy(to, rest.data(), count);
    at += count;
    return count;
  }
};

TIFF* open_tiff(Cursor& cursor) {
  const auto options = own(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  const auto ignore = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), ignore, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), ignore, nullptr);
  const auto read = [](void* self, void* to, tmsize_t size) -> tmsize_t {
    return Cursor::from(self).read(to, size);
  };
  const auto write = [](void*, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto seek = [](void* self, toff_t offset, int origin) -> toff_t {
    auto& [file, at] = Cursor::from(self);
    return at = offset + (origin == SEEK_CUR ? at : origin == SEEK_END ? file.size() : 0);
  };
  const auto close = [](void*) { return 0; };
  const auto size = [](void* self) -> toff_t { return Cursor::from(self).file.size(); };
  return TIFFClientOpenExt("", "rm", &cursor, read, write, seek, close, size, nullptr, nullptr,
                           options.get());
}

void attach(opj_stream_t* stream, Cursor& cursor) {
  opj_stream_set_user_data(stream, &cursor, nullptr);
  opj_stream_set_user_data_length(stream, cursor.file.size());
  opj_stream_set_read_function(stream, [](void* to, OPJ_SIZE_T size, void* self) -> OPJ_SIZE_T {
    const uint64_t count = Cursor::from(self).read(to, size);
    return count > 0 ? count : -1;
  });
  opj_stream_set_skip_function(stream, [](OPJ_OFF_T count, void* self) {
    Cursor::from(self).at += count;
    return count;
  });
  opj_stream_set_seek_function(stream, [](OPJ_OFF_T at, void* self) -> OPJ_BOOL {
    Cursor::from(self).at = at;
    return OPJ_TRUE;
  });
}

// Copies a plane, which may be subsampled, to one channel.
void copy_plane(const opj_image_comp_t& plane, Tensor& pixels, int channel) {
  require(plane.data != nullptr && plane.w > 0 && plane.h > 0 && plane.prec > 0 && plane.prec < 32);
  const int64_t height = pixels.extents()[0], width = pixels.extents()[1];
  const int64_t most = (int64_t{1} << plane.prec) - 1, bias = plane.sgnd != 0 ? most / 2 + 1 : 0;
  uint8_t* to = bytes_of(pixels) + channel;
  for (int64_t y = 0; y < height; ++y) {
    const OPJ_INT32* row = plane.data + y * plane.h / height * plane.w;
    for (int64_t x = 0; x < width; ++x, to += kRgb)
      *to = to_8_bits(std::clamp<int64_t>(row[x * plane.w / width] + bias, 0, most), most);
  }
}

// Full-range YCbCr, as in JPEG.
void luma_chroma_to_rgb(std::span<uint8_t> pixels) {
  const auto to_byte = [](float value) { return std::clamp(value + 0.5f, 0.0f, 255.0f); };
  for (auto pixel = pixels.begin(); pixel != pixels.end(); pixel += kRgb) {
    const float luma = pixel[0], blue = pixel[1] - 128.0f, red = pixel[2] - 128.0f;
    pixel[0] = to_byte(luma + 1.402f * red);
    pixel[1] = to_byte(luma - 0.344136f * blue - 0.714136f * red);
    pixel[2] = to_byte(luma + 1.772f * blue);
  }
}

// JPEG holds inks inverted, so that 255 is none.
void inks_to_rgb(std::span<uint8_t> pixels) {
  for (auto pixel = pixels.begin(); pixel != pixels.end(); pixel += kRgba)
    for (int k = 0; k < kRgb; ++k) pixel[k] = to_8_bits(pixel[k] * pixel[kRgb], 255 * 255);
}

}  // namespace

Tensor decode_jpeg(Bytes file, CpuContext& context) {
  const auto decoder = own(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  // A small file with thousands of scans could take minutes.
  constexpr int kMostScans = 500;
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostScans);
  require(tj3DecompressHeader(decoder.get(), file.data(), file.size()) == 0);
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool has_inks = space == TJCS_CMYK || space == TJCS_YCCK;
  Tensor pixels =
      allocate_pixels(context, tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT),
                      tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), has_inks ? kRgba : kRgb);
  require(tj3Decompress8(decoder.get(), file.data(), file.size(), bytes_of(pixels), 0,
                         has_inks ? TJPF_CMYK : TJPF_RGB) == 0);
  if (has_inks) inks_to_rgb(pixels.mutable_values<uint8_t>());
  return pixels;
}

Tensor decode_png(Bytes file, CpuContext& context) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const auto release = own(&png, png_image_free);
  require(png_image_begin_read_from_memory(&png, file.data(), file.size()) != 0);
  // Asking for RGB would blend the image with a background.
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Tensor pixels = allocate_pixels(context, png.height, png.width, kRgba);
  require(png_image_finish_read(&png, nullptr, bytes_of(pixels), 0, nullptr) != 0);
  return pixels;
}

Tensor decode_webp(Bytes file, CpuContext& context) {
  int width = 0, height = 0;
  require(WebPGetInfo(file.data(), file.size(), &width, &height) != 0);
  Tensor pixels = allocate_pixels(context, height, width, kRgb);
  require(WebPDecodeRGBInto(file.data(), file.size(), bytes_of(pixels), pixels.size(),
                            width * kRgb) != nullptr);
  return pixels;
}

Tensor decode_tiff(Bytes file, CpuContext& context) {
  static_assert(std::endian::native == std::endian::little, "libtiff packs red in the low byte");
  Cursor cursor{file};
  const auto tiff = own(open_tiff(cursor), TIFFClose);
  uint32_t width = 0, height = 0;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &height);
  Tensor pixels = allocate_pixels(context, height, width, kRgba);
  require(TIFFReadRGBAImageOriented(tiff.get(), width, height,
                                    static_cast<uint32_t*>(pixels.mutable_data()),
                                    ORIENTATION_TOPLEFT, /*stop_on_error=*/1) != 0);
  return pixels;
}

Tensor decode_jpeg2000(Bytes file, CpuContext& context) {
  const bool has_container = file[0] == 0;
  const auto codec =
      own(opj_create_decompress(has_container ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K), opj_destroy_codec);
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  require(opj_setup_decoder(codec.get(), &parameters) != 0);
  Cursor cursor{file};
  const auto stream = own(opj_stream_default_create(OPJ_TRUE), opj_stream_destroy);
  attach(stream.get(), cursor);

  opj_image_t* header = nullptr;
  const bool has_header = opj_read_header(stream.get(), codec.get(), &header) != 0;
  const auto image = own(header, opj_image_destroy);
  require(has_header && image->numcomps > 0);
  Tensor pixels = allocate_pixels(context, image->comps[0].h, image->comps[0].w, kRgb);
  require(opj_decode(codec.get(), stream.get(), image.get()) != 0);
  require(image->numcomps > 0 && image->color_space != OPJ_CLRSPC_CMYK);
  const bool is_gray = image->numcomps < kRgb;
  for (int k = 0; k < kRgb; ++k) copy_plane(image->comps[is_gray ? 0 : k], pixels, k);
  if (!is_gray && image->color_space == OPJ_CLRSPC_SYCC)
    luma_chroma_to_rgb(pixels.mutable_values<uint8_t>());
  return pixels;
}

}  // namespace winnow::image
