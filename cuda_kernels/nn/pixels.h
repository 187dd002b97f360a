// The host's side of cuda_kernels/nn/pixels.cuh.
#pragma once

#include <algorithm>

#include "core/dispatch.h"
#include "core/plans/images.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// The types that most kernels on images take.
using PixelTypes = Types<float, Half, BFloat16>;

// The type that stands for any of 1, 2, 4 or 8 bytes, in a kernel that only moves elements.
constexpr DType unsigned_type(int bytes) {
  using enum DType;
  return bytes == 1 ? kUint8 : bytes == 2 ? kUint16 : bytes == 4 ? kUint32 : kUint64;
}

inline constexpr int kMaxSpatialAxes = 3;

// How many channels a thread takes where it cannot load them as one vector.
inline constexpr int kSpreadChannels = 4;

// Those kernels count their threads, and positions within an image, in 32 bits.
inline bool fits_pixel_kernels(const Images& images) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - 1;
  const int64_t packs = ceil_div(images.channels, images.channels_last ? 2 : kSpreadChannels);
  return images.spatial.size() <= kMaxSpatialAxes && images.channels <= kLimit &&
         images.positions <= kLimit &&
         images.batch <= kLimit / std::max<int64_t>(packs * images.positions, 1);
}

// The same for a window, whose places and padding are added up.
inline bool fits_pixel_kernels(const Window& window) {
  constexpr int64_t kLimit = int64_t{1} << 28;
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return std::max({axis.length, axis.stride, axis.pad_begin, axis.pad_end}) <= kLimit &&
           axis.kernel <= kLimit / axis.dilation;
  });
}

}  // namespace winnow
