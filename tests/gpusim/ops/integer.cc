// Integer arithmetic.
#include <algorithm>

#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

template <typename T>
using Wide = std::conditional_t<sizeof(T) == 8,
                                std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

Handler sum(Type type) {
  return by_width(type,
                  []<typename T>(T) { return lanewise([](T a, T b) -> T { return a + b; }); });
}

Handler difference(Type type) {
  return by_width(type,
                  []<typename T>(T) { return lanewise([](T a, T b) -> T { return a - b; }); });
}

// a + b + carry or, with mode 1, a - b - borrow, and the carry or borrow out of it.
template <typename T>
void add_with_carry(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const __uint128_t a = warp[instruction.sources[0]].get<T>(lane);
    const __uint128_t b = warp[instruction.sources[1]].get<T>(lane);
    const uint32_t carry = warp[instruction.sources[2]].low[lane];
    const __uint128_t total = instruction.mode != 0 ? a - b - carry : a + b + carry;
    warp[instruction.results[0]].set(lane, static_cast<T>(total));
    warp[instruction.results[1]].low[lane] = total >> kBitsOf<T> & 1;
  });
}

// The addition that ends add, sub, mad and their carrying forms.
void emit_sum(Decoder& d, Type type, Slot a, Slot b, bool subtract) {
  const bool carry_in = d.opcode().ends_with('c');
  const bool carry_out = d.accept("cc");
  if (carry_in || carry_out) {
    const Handler run = type.bits == 64 ? add_with_carry<uint64_t> : add_with_carry<uint32_t>;
    d.emit(run, d.slot(0), {a, b, carry_in ? d.carry() : d.constant(0)}, subtract).results[1] =
        carry_out ? d.carry() : kNoSlot;
  } else if (type.bits == 32 && d.accept("sat")) {
    const Handler run = lanewise([](Mode minus, int32_t x, int32_t y) -> int32_t {
      const int64_t exact = minus.value != 0 ? int64_t{x} - y : int64_t{x} + y;
      return std::clamp<int64_t>(exact, INT32_MIN, INT32_MAX);
    });
    d.emit(run, d.slot(0), {a, b}, subtract);
  } else {
    d.emit(subtract ? difference(type) : sum(type), d.slot(0), {a, b});
  }
}

void decode_add(Decoder& d) {
  emit_sum(d, d.type(), d.slot(1), d.slot(2), d.opcode().starts_with("sub"));
}

template <typename T>
int64_t product24(T a, T b) {
  return int64_t{T(uint32_t(a) << 8) >> 8} * (T(uint32_t(b) << 8) >> 8);
}

// Widens `type` for a .wide product.
Handler product(Decoder& d, Type& type) {
  enum { kLow, kHigh, kWide };
  const int part = d.require({"lo", "hi", "wide"});
  if (d.opcode().ends_with("24")) {
    const auto make = [&]<typename T>(T) {
      return part == kLow ? lanewise([](T a, T b) -> T { return product24(a, b); })
                          : lanewise([](T a, T b) -> T { return product24(a, b) >> 16; });
    };
    return type.is_signed() ? make(int32_t{}) : make(uint32_t{});
  }
  if (part == kLow) {
    return by_width(
        type, []<typename T>(T) { return lanewise([](T a, T b) -> T { return 1u * a * b; }); });
  }
  const Handler run = by_integer(type, [&]<typename T>(T) {
    return part == kHigh ? lanewise([](T a, T b) -> T { return Wide<T>{a} * b >> kBitsOf<T>; })
                         : lanewise([](T a, T b) -> uint64_t { return Wide<T>{a} * b; });
  });
  if (part == kWide) type.bits *= 2;
  return run;
}

void decode_mul(Decoder& d) {
  Type type = d.type();
  d.emit_plain(product(d, type), kU64);
}

void decode_mad(Decoder& d) {
  Type type = d.type();
  const Slot multiplied = d.compute(product(d, type), {d.slot(1), d.slot(2)});
  emit_sum(d, type, multiplied, d.slot(3), false);
}

template <typename T>
T negate(T value) {
  return T(0 - std::make_unsigned_t<T>(value));
}

// Dividing by zero gives an unspecified value, and no trap.
struct Quotient {
  template <typename T>
  static T apply(T a, T b) {
    if (b == 0) return T(-1);
    return std::is_signed_v<T> && b == T(-1) ? negate(a) : a / b;
  }
};

struct Remainder {
  template <typename T>
  static T apply(T a, T b) {
    if (b == 0) return T(-1);
    return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
  }
};

struct Least {
  template <typename T>
  static T apply(T a, T b) {
    return a < b ? a : b;
  }
};

struct Greatest {
  template <typename T>
  static T apply(T a, T b) {
    return a < b ? b : a;
  }
};

template <typename Operation>
void decode_binary(Decoder& d) {
  const auto make = []<typename T>(T) {
    return lanewise([](T a, T b) { return Operation::apply(a, b); });
  };
  d.emit_plain(by_integer(d.type(), make), kU64);
}

void decode_neg(Decoder& d) { d.emit(difference(d.type()), d.slot(0), {d.constant(0), d.slot(1)}); }

void decode_abs(Decoder& d) {
  const Type type = d.type();
  const Slot negated = d.compute(difference(type), {d.constant(0), d.slot(1)});
  const auto make = []<typename T>(T) {
    return lanewise([](T a, T b) { return Greatest::apply(a, b); });
  };
  d.emit(by_integer(type, make), d.slot(0), {d.slot(1), negated});
}

void decode_sad(Decoder& d) {
  const auto make = []<typename T>(T) {
    using U = std::make_unsigned_t<T>;
    return lanewise([](T a, T b, U c) -> U { return c + (a < b ? U(b) - U(a) : U(a) - U(b)); });
  };
  d.emit_plain(by_integer(d.type(), make), kU64);
}

// dp4a multiplies four bytes by four bytes; dp2a two halves by the low or high two bytes.
void decode_dot_product(Decoder& d) {
  enum : uint32_t { kSignedA = 1, kSignedB = 2, kHalves = 4, kHighBytes = 8 };
  uint32_t flags = 0;
  if (d.type().is_signed()) flags |= kSignedA;
  if (d.type().is_signed()) flags |= kSignedB;
  if (d.opcode() == "dp2a") flags |= d.require({"lo", "hi"}) == 0 ? kHalves : kHalves | kHighBytes;
  const Handler run = lanewise([](Mode mode, uint32_t a, uint32_t b, uint32_t total) {
    const auto field = [](uint32_t word, unsigned index, unsigned bits, bool is_signed) {
      const uint32_t top = word << (32 - bits * (index + 1));
      return is_signed ? uint32_t(int32_t(top) >> (32 - bits)) : top >> (32 - bits);
    };
    const unsigned bits = mode.value & kHalves ? 16 : 8;
    if (mode.value & kHighBytes) b >>= 16;
    for (unsigned i = 0; i < 32 / bits; ++i) {
      total += field(a, i, bits, mode.value & kSignedA) * field(b, i, 8, mode.value & kSignedB);
    }
    return total;
  });
  d.emit_plain(run, kU32, flags);
}

}  // namespace

void add_integer_opcodes(OpcodeTable& table) {
  for (const char* name : {"add", "addc", "sub", "subc"}) table[name] = decode_add;
  for (const char* name : {"mad", "madc", "mad24"}) table[name] = decode_mad;
  table["mul"] = table["mul24"] = decode_mul;
  table["div"] = decode_binary<Quotient>;
  table["rem"] = decode_binary<Remainder>;
  table["min"] = decode_binary<Least>;
  table["max"] = decode_binary<Greatest>;
  table["neg"] = decode_neg;
  table["abs"] = decode_abs;
  table["sad"] = decode_sad;
  table["dp4a"] = table["dp2a"] = decode_dot_product;
}

}  // namespace gpusim
