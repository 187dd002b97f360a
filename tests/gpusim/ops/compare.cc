// Comparisons and selections.
#include <cmath>

#include "tests/gpusim/ops/float_steps.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint32_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

uint32_t comparison(Decoder& d) {
  // Each name's position, from 1, is its set of outcomes.
  const int index = d.choose(
      {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (index >= 0) return index + 1;
  constexpr uint32_t kUnsigned[] = {kLess, kLess | kEqual, kGreater, kGreater | kEqual};
  return kUnsigned[d.require({"lo", "ls", "hi", "hs"})];
}

Handler comparer(Type type) {
  const auto make = []<typename T>(T) {
    return lanewise([](Mode outcomes, T a, T b) -> uint32_t {
      const uint32_t holds = outcomes.value;
      uint32_t result = (uint32_t{a < b} & holds) | (uint32_t{a == b} & holds / kEqual) |
                        (uint32_t{a > b} & holds / kGreater);
      if constexpr (std::is_floating_point_v<T>) {
        result |= uint32_t{std::isunordered(a, b)} & holds / kUnordered;
      }
      return result;
    });
  };
  return type.is_float() ? by_float(type, make) : by_integer(type, make);
}

// The part that setp and set share.
class Comparison {
 public:
  Comparison(Decoder& d, Type type)
      : d_(d),
        type_(type),
        outcomes_(comparison(d)),
        combiner_(d.choose({"and", "or", "xor"})),
        flush_(d.accept("ftz")) {}

  Slot emit(unsigned half, bool inverted = false) const {
    const auto source = [&](size_t i) {
      return type_.is_float() ? float_source(d_, i, type_, half, flush_) : d_.slot(i);
    };
    const Slot holds =
        d_.compute(comparer(type_), {source(1), source(2)}, inverted ? ~outcomes_ : outcomes_);
    if (combiner_ < 0) return holds;
    constexpr Handler kCombiners[] = {lanewise([](uint32_t p, uint32_t q) { return p & q; }),
                                      lanewise([](uint32_t p, uint32_t q) { return p | q; }),
                                      lanewise([](uint32_t p, uint32_t q) { return p ^ q; })};
    return d_.compute(kCombiners[combiner_], {holds, d_.slot(3, kPredicate)});
  }

 private:
  Decoder& d_;
  Type type_;
  uint32_t outcomes_;
  int combiner_;
  bool flush_;
};

void decode_setp(Decoder& d) {
  const Type type = d.type();
  const Comparison compare(d, type);
  const std::vector<Slot> results = d.slots(0);
  const Slot first = compare.emit(0);
  if (results.size() == 2) d.emit_move(results[1], compare.emit(type.paired, !type.paired));
  d.emit_move(results[0], first);
}

Slot emit_select(Decoder& d, Type type, Slot result, Slot if_true, Slot if_false, Slot predicate) {
  const auto make = []<typename T>(T) {
    return lanewise([](T a, T b, uint32_t p) -> T { return b ^ ((a ^ b) & -T{p}); });
  };
  const Handler run = type.bits == 64 ? make(uint64_t{}) : make(uint32_t{});
  d.emit(run, result, {if_true, if_false, predicate}).flow = Flow::kSelect;
  return result;
}

// What set writes for true: 1.0 as a float, all ones as an integer.
uint32_t truth_value(Type type) {
  if (!type.is_float()) return UINT32_MAX;
  return type.bits == 32 ? 0x3f800000 : type.kind == Type::kBfloat ? 0x3f80 : 0x3c00;
}

void decode_set(Decoder& d) {
  const Type to = d.type();
  const Type from = d.type();
  const Comparison compare(d, from);
  const auto value = [&](unsigned half) {
    return emit_select(d, kU32, d.temporary(), d.constant(truth_value(to)), d.constant(0),
                       compare.emit(half));
  };
  const Slot low = value(0);
  d.emit_move(d.slot(0), from.paired ? pack_halves(d, low, value(1)) : low);
}

void decode_selp(Decoder& d) {
  const Type type = d.type();
  emit_select(d, type, d.slot(0), d.slot(1, type), d.slot(2, type), d.slot(3, kPredicate));
}

void decode_slct(Decoder& d) {
  const Type type = d.type();
  const Type tested = d.type();
  const Slot value = tested.is_float() ? float_source(d, 3, tested, 0, d.accept("ftz")) : d.slot(3);
  const Slot not_negative = d.compute(comparer(tested), {value, d.constant(0)}, kGreater | kEqual);
  emit_select(d, type, d.slot(0), d.slot(1, type), d.slot(2, type), not_negative);
}

}  // namespace

void add_compare_opcodes(OpcodeTable& table) {
  table["setp"] = decode_setp;
  table["set"] = decode_set;
  table["selp"] = decode_selp;
  table["slct"] = decode_slct;
}

}  // namespace gpusim
