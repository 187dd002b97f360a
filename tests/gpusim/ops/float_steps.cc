#include "tests/gpusim/ops/float_steps.h"

#include "tests/gpusim/ops/lanewise.h"
#include "tests/gpusim/ops/small_float.h"

namespace gpusim {
namespace {

void set_rounding(Warp&, const Instruction& instruction, LaneMask) {
  std::fesetround(instruction.mode);
}

}  // namespace

int rounding_mode(Decoder& d) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  return kModes[std::max(0, d.choose({"rn", "rz", "rm", "rp"}))];
}

RoundingScope::RoundingScope(Decoder& d, int mode) : d_(d), mode_(mode) {
  if (mode_ != FE_TONEAREST) d_.emit(set_rounding, kNoSlot, {}, mode_);
}

void RoundingScope::close() {
  if (mode_ != FE_TONEAREST) d_.emit(set_rounding, kNoSlot, {}, FE_TONEAREST);
}

Slot float_source(Decoder& d, size_t index, Type type, unsigned half, bool flush) {
  Slot value = d.slot(index, type);
  if (half == 1) value = d.compute(lanewise([](uint32_t pair) { return pair >> 16; }), {value});
  if (flush) value = flush_subnormal(d, value, type);
  if (type.bits != 16) return value;
  return d.compute(type.kind == Type::kBfloat
                       ? lanewise([](uint16_t bits) { return Bfloat::widen(bits); })
                       : lanewise([](uint16_t bits) { return Half::widen(bits); }),
                   {value});
}

Slot narrow_from_double(Decoder& d, Slot value, Type type) {
  if (type.bits == 64) return value;
  Handler run = lanewise([](double x) { return canonical(static_cast<float>(x)); });
  if (type.bits == 16) run = lanewise([](double x) { return Half::narrow(x); });
  if (type.kind == Type::kBfloat) run = lanewise([](double x) { return Bfloat::narrow(x); });
  return d.compute(run, {value});
}

Slot flush_subnormal(Decoder& d, Slot value, Type type) {
  uint64_t exponent = type.kind == Type::kBfloat ? Bfloat::kInfinity : Half::kInfinity;
  if (type.bits == 32) exponent = std::bit_cast<uint32_t>(float{INFINITY});
  if (type.bits == 64) exponent = std::bit_cast<uint64_t>(double{INFINITY});
  const Handler run = lanewise([](uint64_t bits, uint64_t exponent_mask, uint64_t sign_mask) {
    return bits & exponent_mask ? bits : bits & sign_mask;
  });
  return d.compute(run, {value, d.constant(exponent), d.constant(uint64_t{1} << (type.bits - 1))});
}

Slot pack_halves(Decoder& d, Slot low, Slot high) {
  return d.compute(lanewise([](uint16_t a, uint32_t b) { return b << 16 | a; }), {low, high});
}

int limit_modifier(Decoder& d) { return d.choose({"sat", "relu"}); }

Slot apply_limit(Decoder& d, Slot value, Type type, int limit) {
  if (limit < 0) return value;
  const auto make = [&]<typename T>(T) {
    return limit == 0 ? lanewise([](T x) -> T { return x > 0 ? (x < 1 ? x : 1) : 0; })
                      : lanewise([](T x) -> T { return x <= 0 ? 0 : x; });
  };
  return d.compute(by_float(type, make), {value});
}

}  // namespace gpusim
