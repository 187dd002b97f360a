#pragma once

#include <span>

#include "core/cpu_context.h"
#include "core/portable.h"

namespace winnow {

enum class PixelFormat : uint8_t { kRgb, kBgr, kGray };

// Decodes BMP, JPEG, JPEG 2000, PNG, PNM, TIFF or WebP to uint8[height, width, channels], without
// alpha. What cannot be decoded has height and width 0. Throws in a build without WINNOW_IMAGES.
Tensor decode_image(std::span<const uint8_t> file, PixelFormat format, CpuContext& context);

}  // namespace winnow
