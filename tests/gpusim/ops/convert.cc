// cvt. Integers pass through 64 bits and floats through double.
#include <algorithm>
#include <cmath>

#include "tests/gpusim/ops/float_steps.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

// Reads a `type` and extends it to 64 bits.
Handler extension(Type type) {
  const auto make = []<typename T>(T) { return lanewise([](T a) -> uint64_t { return a; }); };
  if (type.bits == 8) return type.is_signed() ? make(int8_t{}) : make(uint8_t{});
  return by_integer(type, make);
}

uint64_t greatest(Type type) { return ~uint64_t{0} >> (64 - type.bits + type.is_signed()); }
uint64_t least(Type type) { return type.is_signed() ? ~greatest(type) : 0; }

Slot integer_to_integer(Decoder& d, Type to, Type from) {
  if (!d.accept("sat")) return d.compute(extension(to.bits <= from.bits ? to : from), {d.slot(1)});
  const Handler clamp = lanewise([](Mode is_signed, uint64_t a, int64_t low, uint64_t high) {
    const bool negative = is_signed.value != 0 && static_cast<int64_t>(a) < 0;
    return negative ? static_cast<uint64_t>(std::max<int64_t>(a, low)) : std::min(a, high);
  });
  const Slot wide = d.compute(extension(from), {d.slot(1)});
  return d.compute(clamp, {wide, d.constant(least(to)), d.constant(greatest(to))},
                   from.is_signed());
}

// Folds the bits that a double would lose into one that it keeps, for a later rounding to see.
template <typename T>
double to_double_rounded_to_odd(T value) {
  constexpr T kLost = 0x7ff;
  const bool exact = std::fabs(static_cast<double>(value)) < 0x1p53 || (value & kLost) == 0;
  return static_cast<double>(exact ? value : (value & ~kLost) | (kLost + 1));
}

Slot integer_to_double(Decoder& d, Type to, Type from) {
  const auto make = [&]<typename T>(T) {
    return to.bits == 64 || from.bits < 64
               ? lanewise([](T a) { return static_cast<double>(a); })
               : lanewise([](T a) { return to_double_rounded_to_odd(a); });
  };
  return d.compute(from.is_signed() || from.bits < 64 ? make(int64_t{}) : make(uint64_t{}),
                   {d.compute(extension(from), {d.slot(1)})});
}

Slot float_to_double(Decoder& d, size_t index, Type from, bool flush) {
  const Slot value = float_source(d, index, from, 0, flush && from.bits == 32);
  if (from.bits != 32) return value;
  return d.compute(lanewise([](float a) -> double { return a; }), {value});
}

Slot round_to_whole(Decoder& d, Slot value) {
  constexpr Handler kRoundings[] = {lanewise([](double a) { return std::nearbyint(a); }),
                                    lanewise([](double a) { return std::trunc(a); }),
                                    lanewise([](double a) { return std::floor(a); }),
                                    lanewise([](double a) { return std::ceil(a); })};
  const int rounding = d.choose({"rni", "rzi", "rmi", "rpi"});
  return rounding < 0 ? value : d.compute(kRoundings[rounding], {value});
}

// Saturates. NaN becomes 0, or only the top bit where either type has 64 bits.
Slot double_to_integer(Decoder& d, Slot value, Type to, Type from) {
  d.accept("sat");
  const Handler run = lanewise([](double a, int64_t low, uint64_t high, uint64_t nan) -> uint64_t {
    if (a != a) return nan;
    if (a <= static_cast<double>(low)) return low;
    if (a >= static_cast<double>(high)) return high;
    return a < 0 ? static_cast<int64_t>(a) : static_cast<uint64_t>(a);
  });
  const uint64_t top_bit = to.is_signed() ? least(to) : uint64_t{1} << (to.bits - 1);
  const uint64_t nan = to.bits == 64 || from.bits == 64 ? top_bit : 0;
  return d.compute(run, {value, d.constant(least(to)), d.constant(greatest(to)), d.constant(nan)});
}

void emit_to_float(Decoder& d, Type to, Type from, bool flush) {
  const int limit = limit_modifier(d);
  RoundingScope rounding(d, rounding_mode(d));
  const auto convert = [&](size_t index) {
    Slot value = from.is_float() ? round_to_whole(d, float_to_double(d, index, from, flush))
                                 : integer_to_double(d, to, from);
    value = narrow_from_double(d, apply_limit(d, value, {Type::kFloat, 64}, limit), to);
    return flush && to.bits == 32 ? flush_subnormal(d, value, to) : value;
  };
  const Slot first = convert(1);
  d.emit_move(d.slot(0), to.paired ? pack_halves(d, convert(2), first) : first);
  rounding.close();
}

void decode_cvt(Decoder& d) {
  const Type to = d.type();
  const Type from = d.type();
  const bool flush = d.accept("ftz");
  if (to.is_float()) return emit_to_float(d, to, from, flush);
  if (!from.is_float()) return d.emit_move(d.slot(0), integer_to_integer(d, to, from));
  const Slot whole = round_to_whole(d, float_to_double(d, 1, from, flush));
  d.emit_move(d.slot(0), double_to_integer(d, whole, to, from));
}

}  // namespace

void add_convert_opcodes(OpcodeTable& table) { table["cvt"] = decode_cvt; }

}  // namespace gpusim
