// One decoder for each file format. Each gives uint8[height, width, 3 or 4], red first.
#pragma once

#include <span>

#include "core/cpu_context.h"
#include "core/portable.h"

namespace winnow::image {

using Bytes = std::span<const uint8_t>;

inline constexpr int kRgb = 3;
inline constexpr int kRgba = 4;

// What a decoder throws on a file that is damaged, or of a kind that it does not read.
struct Undecodable {};

inline void require(bool holds) {
  if (!holds) throw Undecodable{};
}

inline Tensor allocate_pixels(CpuContext& context, int64_t height, int64_t width, int channels) {
  require(height > 0 && width > 0);
  return context.allocate(DType::kUint8, {height, width, channels});
}

inline uint8_t* bytes_of(Tensor& pixels) { return pixels.mutable_values<uint8_t>().data(); }

// Rescales a sample in [0, most].
inline uint8_t to_8_bits(int64_t sample, int64_t most) { return (sample * 255 + most / 2) / most; }

Tensor decode_bmp(Bytes file, CpuContext& context);
Tensor decode_jpeg(Bytes file, CpuContext& context);
Tensor decode_jpeg2000(Bytes file, CpuContext& context);
Tensor decode_png(Bytes file, CpuContext& context);
Tensor decode_pnm(Bytes file, CpuContext& context);
Tensor decode_tiff(Bytes file, CpuContext& context);
Tensor decode_webp(Bytes file, CpuContext& context);

}  // namespace winnow::image
