#pragma once

#include "core/dim.h"
#include "core/plans/panels.h"

namespace winnow {

// y[rows, columns] = a[rows, depth] * w[depth, columns] + bias, where w = (code - zero) * scale,
// and each block of a column has its own scale and zero point. All three are in panels.
struct BlockProductPlan {
  enum class Zeros : uint8_t { kMiddle, kBytes, kReals };

  Dim rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t block = 0;  // A power of two from 16, or else a multiple of 16 that covers the depth.
  int64_t steps = 0;  // The words that a column has, padding included.
  int bits = 4;
  Zeros zeros = Zeros::kMiddle;

  // Whether each block of a row of `a` is first rounded to signed bytes, by ByteRounding.
  bool rounds_a = false;

  WINNOW_HOST_DEVICE int fields() const { return kWordBits / bits; }
  WINNOW_HOST_DEVICE int64_t words() const { return ceil_div(depth, fields()); }
  WINNOW_HOST_DEVICE int64_t blocks() const { return ceil_div(depth, block); }
  WINNOW_HOST_DEVICE float middle() const { return static_cast<float>(1 << (bits - 1)); }
};

// Sums of longer blocks of bytes would not be exact in a float.
inline constexpr int kLongestRoundedBlock = 256;

// Maps a block whose greatest magnitude is `most` onto the whole numbers in [-127, 127].
struct ByteRounding {
  float scale;
  float inverse;

  WINNOW_HOST_DEVICE explicit ByteRounding(float most)
      : scale(most / kMostCode), inverse(most > kTiny ? kMostCode / most : 0) {}

 private:
  static constexpr float kMostCode = 127;
  static constexpr float kTiny = 1e-36F;  // Below it, the inverse would overflow.
};

}  // namespace winnow
