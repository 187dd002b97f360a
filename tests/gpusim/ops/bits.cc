// Logic, shifts, bit fields and moves.
#include <algorithm>
#include <functional>

#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

uint64_t low_bits(unsigned count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

template <typename Operation, Flow kPredicateFlow>
void decode_logic(Decoder& d) {
  const Type type = d.type();
  const Handler run = type.bits == 64
                          ? lanewise([](uint64_t a, uint64_t b) { return Operation{}(a, b); })
                          : lanewise([](uint32_t a, uint32_t b) { return Operation{}(a, b); });
  Instruction& instruction = d.emit_plain(run, type);
  if (type.kind == Type::kPredicate || (kPredicateFlow == Flow::kAnd && type.bits <= 32)) {
    instruction.flow = kPredicateFlow;
  }
}

void decode_not(Decoder& d) {
  const Type type = d.type();
  if (type.kind == Type::kPredicate) {
    d.emit_plain(lanewise([](uint32_t p) { return p ^ 1; }), type);
  } else {
    d.emit_plain(lanewise([](uint64_t a) { return ~a; }), type);
  }
}

void decode_cnot(Decoder& d) {
  const auto make = []<typename T>(T) { return lanewise([](T a) -> T { return a == 0; }); };
  d.emit_plain(by_width(d.type(), make), kU64);
}

void decode_lop3(Decoder& d) {
  const Handler run = lanewise([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; ++row) {
      if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  });
  d.emit_plain(run, d.type());
}

void decode_shl(Decoder& d) {
  const auto make = []<typename T>(T) {
    return lanewise(
        [](T a, uint32_t n) -> T { return T(a << (n % kBitsOf<T>)) & -T(n < kBitsOf<T>); });
  };
  d.emit_plain(by_width(d.type(), make), kU64);
}

void decode_shr(Decoder& d) {
  const auto make = []<typename T>(T) {
    return lanewise([](T a, uint32_t n) -> T {
      const T shifted = a >> (n < kBitsOf<T> ? n : kBitsOf<T> - 1);
      return std::is_signed_v<T> ? shifted : shifted & -T(n < kBitsOf<T>);
    });
  };
  d.emit_plain(by_integer(d.type(), make), kU64);
}

// Several opcodes take a count that is either clamped to 32 or taken modulo 32.
Slot limited_count(Decoder& d, size_t index, bool clamp) {
  return d.compute(clamp ? lanewise([](uint32_t n) { return n < 32 ? n : 32; })
                         : lanewise([](uint32_t n) { return n % 32; }),
                   {d.slot(index)});
}

bool clamps(Decoder& d) { return d.require({"wrap", "clamp"}) == 1; }

void decode_shf(Decoder& d) {
  d.type();
  const Handler run = lanewise([](Mode right, uint32_t low, uint32_t high, uint32_t n) -> uint32_t {
    const uint64_t both = uint64_t{high} << 32 | low;
    return both >> (right.value != 0 ? n : 32 - n) % 64;
  });
  d.emit(run, d.slot(0), {d.slot(1), d.slot(2), limited_count(d, 3, clamps(d))},
         d.require({"l", "r"}));
}

void decode_bmsk(Decoder& d) {
  d.type();
  const bool clamp = clamps(d);
  const Handler run =
      lanewise([](uint32_t start, uint32_t n) -> uint32_t { return low_bits(n) << start % 64; });
  d.emit(run, d.slot(0), {limited_count(d, 1, clamp), limited_count(d, 2, clamp)});
}

template <typename T>
T extract_field(T value, uint32_t start, uint32_t length) {
  if (length == 0) return 0;
  const unsigned top = std::min(start + length, kBitsOf<T>) - 1;
  const unsigned taken = start > top ? 0 : top + 1 - start;
  const uint64_t field = taken == 0 ? 0 : uint64_t(value) >> start & low_bits(taken);
  return std::is_signed_v<T> && (value >> top & 1) ? field | ~low_bits(taken) : field;
}

void decode_szext(Decoder& d) {
  const auto make = []<typename T>(T) {
    return lanewise([](T a, uint32_t n) { return extract_field(a, 0, n % 64); });
  };
  d.emit(d.type().is_signed() ? make(int32_t{}) : make(uint32_t{}), d.slot(0),
         {d.slot(1), limited_count(d, 2, clamps(d))});
}

void decode_bfe(Decoder& d) {
  const auto make = []<typename T>(T) {
    return lanewise(
        [](T a, uint8_t start, uint8_t length) { return extract_field(a, start, length); });
  };
  d.emit_plain(by_integer(d.type(), make), kU64);
}

void decode_bfi(Decoder& d) {
  const Handler run = lanewise([](uint64_t field, uint64_t base, uint8_t start, uint8_t length) {
    if (start >= 64) return base;
    const uint64_t mask = low_bits(length) << start;
    return (base & ~mask) | (field << start & mask);
  });
  d.emit_plain(run, d.type());
}

void decode_popc(Decoder& d) {
  const auto make = []<typename T>(T) { return lanewise([](T a) { return std::popcount(a); }); };
  d.emit_plain(by_width(d.type(), make), kU64);
}

void decode_clz(Decoder& d) {
  const auto make = []<typename T>(T) { return lanewise([](T a) { return std::countl_zero(a); }); };
  d.emit_plain(by_width(d.type(), make), kU64);
}

void decode_bfind(Decoder& d) {
  const auto make = []<typename T>(T) {
    return lanewise([](Mode as_shift, T a) -> uint32_t {
      const std::make_unsigned_t<T> bits = std::is_signed_v<T> && a >> (kBitsOf<T> - 1) ? ~a : a;
      if (bits == 0) return UINT32_MAX;
      return as_shift.value != 0 ? std::countl_zero(bits) : std::bit_width(bits) - 1;
    });
  };
  d.emit_plain(by_integer(d.type(), make), kU64, d.accept("shiftamt"));
}

void decode_brev(Decoder& d) {
  const Handler run = lanewise([](Mode width, uint64_t a) {
    a = (a & 0x5555555555555555) << 1 | (a >> 1 & 0x5555555555555555);
    a = (a & 0x3333333333333333) << 2 | (a >> 2 & 0x3333333333333333);
    a = (a & 0x0f0f0f0f0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f0f0f0f0f);
    return uint64_t{__builtin_bswap64(a)} >> (64 - width.value);
  });
  d.emit_plain(run, kU64, d.type().bits);
}

// The position of the nth set bit, counting up or down from `base`.
void decode_fns(Decoder& d) {
  const Handler run = lanewise([](uint32_t mask, uint32_t base, int32_t nth) {
    if (nth == 0) return base < 32 && (mask >> base & 1) ? base : UINT32_MAX;
    const int step = nth > 0 ? 1 : -1;
    for (uint32_t at = base; at < 32; at += step) {
      if ((mask >> at & 1) && (nth -= step) == 0) return at;
    }
    return UINT32_MAX;
  });
  d.emit_plain(run, d.type());
}

void decode_prmt(Decoder& d) {
  // Each named mode stands for one of four plain selectors.
  static constexpr uint32_t kSelectors[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  d.type();
  Slot selector = d.slot(3);
  if (const int mode = d.choose({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}); mode >= 0) {
    selector = d.compute(lanewise([](Mode m, uint32_t c) { return kSelectors[m.value][c % 4]; }),
                         {selector}, mode);
  }
  const Handler run = lanewise([](uint32_t a, uint32_t b, uint32_t selectors) {
    const auto pick = [&](uint32_t code) {
      const uint32_t byte = (code & 4 ? b : a) >> (code & 3) * 8 & 0xff;
      return code & 8 ? (byte >> 7) * 0xff : byte;
    };
    return pick(selectors) | pick(selectors >> 4) << 8 | pick(selectors >> 8) << 16 |
           pick(selectors >> 12) << 24;
  });
  d.emit(run, d.slot(0), {d.slot(1), d.slot(2), selector});
}

void emit_pack(Decoder& d, Type type) {
  const Type part_type{Type::kBits, uint8_t(type.bits / d.operand(1).items.size())};
  const std::vector<Slot> parts = d.slots(1, part_type);
  const Handler append = lanewise([](Mode width, uint64_t above, uint64_t part) {
    return above << width.value | (part & low_bits(width.value));
  });
  Slot packed = parts.back();
  for (size_t i = parts.size() - 1; i-- > 0;) {
    packed = d.compute(append, {packed, parts[i]}, part_type.bits);
  }
  d.emit_move(d.slot(0), packed);
}

void emit_unpack(Decoder& d, Type type) {
  const std::vector<Slot> parts = d.slots(0);
  const Handler extract = lanewise([](Mode by, uint64_t a) -> uint32_t { return a >> by.value; });
  for (size_t i = 0; i < parts.size(); ++i) {
    d.emit(extract, parts[i], {d.slot(1, type)}, i * type.bits / parts.size());
  }
}

void decode_mov(Decoder& d) {
  const Type type = d.type();
  if (d.operand(1).kind == ptx::Operand::kList) return emit_pack(d, type);
  if (d.operand(0).kind == ptx::Operand::kList) return emit_unpack(d, type);
  d.emit_plain(type.bits == 64 ? copy_row : lanewise([](uint32_t a) { return a; }), type);
}

}  // namespace

void add_bit_opcodes(OpcodeTable& table) {
  table["and"] = decode_logic<std::bit_and<>, Flow::kAnd>;
  table["or"] = decode_logic<std::bit_or<>, Flow::kOr>;
  table["xor"] = decode_logic<std::bit_xor<>, Flow::kAllSources>;
  table["not"] = decode_not;
  table["cnot"] = decode_cnot;
  table["lop3"] = decode_lop3;
  table["shl"] = decode_shl;
  table["shr"] = decode_shr;
  table["shf"] = decode_shf;
  table["bmsk"] = decode_bmsk;
  table["szext"] = decode_szext;
  table["bfe"] = decode_bfe;
  table["bfi"] = decode_bfi;
  table["popc"] = decode_popc;
  table["clz"] = decode_clz;
  table["bfind"] = decode_bfind;
  table["brev"] = decode_brev;
  table["fns"] = decode_fns;
  table["prmt"] = decode_prmt;
  table["mov"] = decode_mov;
}

}  // namespace gpusim
