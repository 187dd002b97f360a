// Where a padded element comes from. Shared with kernels.
#pragma once

#include "core/portable.h"

namespace winnow {

enum class PadMode : int32_t { kConstant, kEdge, kReflect, kWrap };

// Maps a position, counted from the first of `length` elements, to one of them, or to -1 for the
// constant. Reflection and wrapping repeat for as long as the pad is.
WINNOW_HOST_DEVICE int64_t pad_source(PadMode mode, int64_t position, int64_t length) {
  if (position >= 0 && position < length) return position;
  if (mode == PadMode::kConstant) return -1;
  if (mode == PadMode::kEdge || length == 1) return position < 0 ? 0 : length - 1;
  const int64_t period = mode == PadMode::kWrap ? length : 2 * (length - 1);
  const int64_t remainder = position % period;
  const int64_t phase = remainder < 0 ? remainder + period : remainder;
  return phase < length ? phase : period - phase;
}

}  // namespace winnow
