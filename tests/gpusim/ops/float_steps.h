// The steps that floating-point opcodes are assembled from. A 16-bit value is widened to double,
// operated on, and rounded back; .ftz, .sat and rounding modes are instructions of their own.
#pragma once

#include <cfenv>

#include "tests/gpusim/device/decoder.h"

namespace gpusim {

// The GPU has one single-precision NaN, whatever the operands were.
inline float canonical(float value) {
  return value != value ? std::bit_cast<float>(0x7fffffff) : value;
}
inline double canonical(double value) { return value; }

// Consumes .rn, .rz, .rm or .rp, and gives the matching FE_ constant.
int rounding_mode(Decoder& d);

// Instructions emitted during its life round in the given mode.
class RoundingScope {
 public:
  RoundingScope(Decoder& d, int mode);
  void close();

 private:
  Decoder& d_;
  int mode_;
};

// Operand `index`, or one half of it if the type is paired, as a float or (otherwise) a double.
Slot float_source(Decoder& d, size_t index, Type type, unsigned half, bool flush);

Slot narrow_from_double(Decoder& d, Slot value, Type type);
Slot flush_subnormal(Decoder& d, Slot value, Type type);
Slot pack_halves(Decoder& d, Slot low, Slot high);

// Applies .sat or .relu to a float or a double. `limit` is from limit_modifier().
int limit_modifier(Decoder& d);
Slot apply_limit(Decoder& d, Slot value, Type type, int limit);

}  // namespace gpusim
