// The floats of 8 bits and fewer. Each is held in one byte.
#pragma once

#include "core/portable.h"
#include "winnow/dtype.h"

namespace winnow {

enum class RoundMode : uint8_t { kUp, kDown, kNearest };

struct CastOptions {
  bool saturate = true;                   // Whether a float8 overflows to its largest value.
  RoundMode round_mode = RoundMode::kUp;  // For float8e8m0. The others round to nearest even.
};

bool is_minifloat(DType type);
float decode_minifloat(DType type, uint8_t bits);
uint8_t encode_minifloat(DType type, double value, CastOptions options);

}  // namespace winnow
