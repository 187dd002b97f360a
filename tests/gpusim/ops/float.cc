// Floating-point arithmetic. The .approx forms are computed accurately.
#include <cmath>
#include <functional>

#include "tests/gpusim/ops/float_steps.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

// `run` works on floats for f32, and on doubles for every other type.
void emit_arithmetic(Decoder& d, Type type, Handler run, uint32_t mode = 0) {
  d.ignore({"approx", "full"});
  const bool flush = d.accept("ftz");
  const int limit = limit_modifier(d);
  RoundingScope rounding(d, rounding_mode(d));
  const auto compute_half = [&](unsigned half) {
    const auto source = [&](size_t i) {
      return i < d.operand_count() ? float_source(d, i, type, half, flush) : kNoSlot;
    };
    Slot value =
        apply_limit(d, d.compute(run, {source(1), source(2), source(3)}, mode), type, limit);
    if (type.bits == 16) value = narrow_from_double(d, value, type);
    return flush ? flush_subnormal(d, value, type) : value;
  };
  const Slot low = compute_half(0);
  d.emit_move(d.slot(0), type.paired ? pack_halves(d, low, compute_half(1)) : low);
  rounding.close();
}

template <typename Operation>
void decode_binary(Decoder& d) {
  const Type type = d.type();
  const auto make = []<typename T>(T) {
    return lanewise([](T a, T b) { return canonical(Operation{}(a, b)); });
  };
  emit_arithmetic(d, type, by_float(type, make));
}

// Evaluating in double and rounding again is exact for a float's square root and reciprocal.
template <double (*kFunction)(double)>
void decode_unary(Decoder& d) {
  const Type type = d.type();
  const auto make = []<typename T>(T) {
    return lanewise([](T a) { return canonical(static_cast<T>(kFunction(a))); });
  };
  emit_arithmetic(d, type, by_float(type, make));
}

double reciprocal(double x) { return 1 / x; }
double reciprocal_root(double x) { return 1 / std::sqrt(x); }

// For 16-bit operands, whose product is exact. An inexact sum is made odd, so that rounding it
// again to 16 bits gives what one rounding would.
double fma_rounded_to_odd(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1)) return sum;
  return std::nextafter(sum, error * INFINITY);
}

void decode_fma(Decoder& d) {
  const Type type = d.type();
  const auto make = []<typename T>(T) {
    return lanewise([](T a, T b, T c) { return canonical(std::fma(a, b, c)); });
  };
  const Handler small =
      lanewise([](double a, double b, double c) { return fma_rounded_to_odd(a, b, c); });
  emit_arithmetic(d, type, type.bits == 16 ? small : by_float(type, make));
}

template <bool kGreatest>
void decode_extreme(Decoder& d) {
  const Type type = d.type();
  if (d.operand_count() != 3) d.unsupported("this number of operands");
  const auto make = []<typename T>(T) {
    return lanewise([](Mode keeps_nan, T a, T b) -> T {
      if (std::isunordered(a, b))
        return canonical(keeps_nan.value != 0 ? a + b : std::isnan(a) ? b : a);
      const bool a_is_less = a < b || (a == b && std::signbit(a));
      return a_is_less == kGreatest ? b : a;
    });
  };
  emit_arithmetic(d, type, by_float(type, make), d.accept("NaN"));
}

void decode_sign_change(Decoder& d) {
  const Type type = d.type();
  const auto make = [&]<typename T>(T) {
    return d.opcode() == "neg" ? lanewise([](T a) { return -a; })
                               : lanewise([](T a) { return std::fabs(a); });
  };
  emit_arithmetic(d, type, by_float(type, make));
}

void decode_copysign(Decoder& d) {
  const Type type = d.type();
  const auto make = []<typename T>(T) {
    return lanewise([](T sign, T magnitude) { return std::copysign(magnitude, sign); });
  };
  d.emit_plain(by_float(type, make), type);
}

void decode_testp(Decoder& d) {
  const Type type = d.type();
  const auto make = []<typename T>(T) {
    return lanewise([](Mode test, T a) -> bool {
      const bool subnormal = std::fpclassify(a) == FP_SUBNORMAL;
      const bool answers[] = {std::isfinite(a),
                              std::isinf(a),
                              !std::isnan(a),
                              std::isnan(a),
                              std::isfinite(a) && !subnormal,
                              subnormal};
      return answers[test.value];
    });
  };
  d.emit_plain(by_float(type, make), type,
               d.require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"}));
}

}  // namespace

void add_float_opcodes(OpcodeTable& table) {
  table["add.f"] = decode_binary<std::plus<>>;
  table["sub.f"] = decode_binary<std::minus<>>;
  table["mul.f"] = decode_binary<std::multiplies<>>;
  table["div.f"] = decode_binary<std::divides<>>;
  table["fma.f"] = table["mad.f"] = decode_fma;
  table["min.f"] = decode_extreme<false>;
  table["max.f"] = decode_extreme<true>;
  table["neg.f"] = table["abs.f"] = decode_sign_change;
  table["rcp.f"] = decode_unary<reciprocal>;
  table["rsqrt.f"] = decode_unary<reciprocal_root>;
  table["sqrt.f"] = decode_unary<::sqrt>;
  table["ex2.f"] = decode_unary<::exp2>;
  table["lg2.f"] = decode_unary<::log2>;
  table["sin.f"] = decode_unary<::sin>;
  table["cos.f"] = decode_unary<::cos>;
  table["tanh.f"] = decode_unary<::tanh>;
  table["copysign.f"] = decode_copysign;
  table["testp.f"] = decode_testp;
}

}  // namespace gpusim
