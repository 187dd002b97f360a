#include "cpu_kernels/reference/minifloat.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dispatch.h"

namespace winnow {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Magnitudes are codes without the sign bit.
struct Format {
  int sign_bit;
  int mantissa_bits;
  int bias;
  int largest;   // The magnitude of the largest finite value.
  int overflow;  // What lies beyond that without saturation: infinity, or NaN.
  int nan;       // Equal to `sign_bit` where NaN takes the place of -0, and 0 where there is none.

  bool has_negative_zero() const { return nan != sign_bit; }
};

Format format_of(DType type) {
  switch (type) {
    case DType::kFloat8E4M3FN:
      return {0x80, 3, 7, 0x7e, 0x7f, 0x7f};
    case DType::kFloat8E4M3FNUZ:
      return {0x80, 3, 8, 0x7f, 0x80, 0x80};
    case DType::kFloat8E5M2:
      return {0x80, 2, 15, 0x7b, 0x7c, 0x7e};
    case DType::kFloat8E5M2FNUZ:
      return {0x80, 2, 16, 0x7f, 0x80, 0x80};
    case DType::kFloat6E2M3:
      return {0x20, 3, 1, 0x1f, 0x1f, 0};
    case DType::kFloat6E3M2:
      return {0x20, 2, 3, 0x1f, 0x1f, 0};
    default:
      return {0x8, 1, 1, 0x7, 0x7, 0};
  }
}

constexpr int kE8M0Bias = 127;
constexpr int kE8M0NaN = 0xff;

// The sign is ignored.
uint8_t encode_e8m0(double value, CastOptions options) {
  const double magnitude = std::fabs(value);
  if (std::isnan(value)) return kE8M0NaN;
  if (magnitude < 0x1p-127) return options.saturate ? 0 : kE8M0NaN;
  if (magnitude > 0x1p127) return options.saturate ? kE8M0NaN - 1 : kE8M0NaN;
  const int exponent = std::ilogb(magnitude);
  const double mantissa = std::ldexp(magnitude, -exponent);
  const bool up = options.round_mode == RoundMode::kUp
                      ? mantissa > 1
                      : options.round_mode == RoundMode::kNearest && mantissa >= 1.5;
  return exponent + kE8M0Bias + (up ? 1 : 0);
}

// As if the exponent had no upper limit.
int round_magnitude(const Format& format, double magnitude) {
  constexpr double kBeyondEveryFormat = 0x1p20;
  magnitude = std::min(magnitude, kBeyondEveryFormat);
  const int least_exponent = 1 - format.bias;
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  const auto steps = std::lrint(std::ldexp(magnitude, format.mantissa_bits - exponent));
  return ((exponent - least_exponent) << format.mantissa_bits) + static_cast<int>(steps);
}

}  // namespace

bool is_minifloat(DType type) { return is_floating(type) && dtype_size(type) == 1; }

float decode_minifloat(DType type, uint8_t bits) {
  if (type == DType::kFloat8E8M0)
    return bits == kE8M0NaN ? kNaN : std::ldexp(1.0f, bits - kE8M0Bias);
  const Format format = format_of(type);
  if (!format.has_negative_zero() && bits == format.nan) return kNaN;
  const float sign = (bits & format.sign_bit) != 0 ? -1 : 1;
  const int magnitude = bits & (format.sign_bit - 1);
  if (magnitude > format.largest)
    return magnitude == format.overflow && magnitude != format.nan ? sign * kInfinity : kNaN;
  const int exponent = std::max(magnitude >> format.mantissa_bits, 1);
  const int steps = magnitude - ((exponent - 1) << format.mantissa_bits);
  return sign *
         std::ldexp(static_cast<float>(steps), exponent - format.bias - format.mantissa_bits);
}

uint8_t encode_minifloat(DType type, double value, CastOptions options) {
  if (type == DType::kFloat8E8M0) return encode_e8m0(value, options);
  const Format format = format_of(type);
  const int sign = std::signbit(value) ? format.sign_bit : 0;
  // A format with no NaN gives a zero of the other sign, as ml_dtypes does.
  if (std::isnan(value)) return format.nan == 0 ? sign ^ format.sign_bit : sign | format.nan;
  const int magnitude = round_magnitude(format, std::fabs(value));
  if (magnitude > format.largest)
    return sign | (options.saturate ? format.largest : format.overflow);
  return magnitude == 0 && !format.has_negative_zero() ? 0 : sign | magnitude;
}

}  // namespace winnow
