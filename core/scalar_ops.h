// What each elementwise op does to one element. g++, nvcc and NVRTC all compile this file, and
// each op rounds to its result type, so a fused chain gives the bits of its separate kernels.
//
//   Half sum = scalar::apply<ScalarOp::kAdd, Half>(params, a, b);
//
// Every op is defined for every input. Integers wrap, and a computed NaN has all bits set but the
// sign. Division by zero gives 0 here; see `faults_on_zero`.
#pragma once

#include "core/half.h"
#include "core/portable.h"

namespace winnow {

// Operands and result have one type, except where noted. `alpha` and `beta` are ScalarParams.
// clang-format off
enum class ScalarOp : uint8_t {
  // One operand.
  kCast,   // To any type.
  kIsNaN,  // To bool.
  kIsInf,  // To bool. +inf counts if alpha is not 0, and -inf if beta is not.
  kNot,    // Logical on bool, bitwise on integers.
  kNeg, kAbs, kSign, kRelu, kFloor, kCeil, kRound, kSqrt, kReciprocal, kExp, kLog, kErf,
  kExpm1, kLog1p, kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kAsinh, kAcosh,
  kAtanh, kSigmoid, kHardSwish, kSoftplus, kSoftsign, kGelu, kGeluTanh, kMish,
  kLeakyRelu, kElu, kCelu, kSwish, kThresholdedRelu,  // With alpha.
  kHardSigmoid,  // With alpha and beta.
  kSelu,         // With alpha, and gamma as beta.
  kShrink,       // With lambda as alpha, and the bias as beta.

  // Two operands.
  kEqual, kLess, kLessOrEqual,  // To bool. "Greater" swaps the operands.
  kAnd, kOr, kXor, kShiftLeft, kShiftRight, kAdd, kSub, kMul, kDiv, kPow, kMin, kMax, kPRelu,
  kMod,   // Takes the sign of the divisor.
  kFmod,  // Takes the sign of the dividend.

  // Three operands.
  kWhere,       // (bool condition, if true, if false). Copies bits.
  kClip,        // (x, low, high)
  kDequantize,  // (integer x, scale, zero point), to the type of the scale.
};
// clang-format on

struct ScalarParams {
  float alpha = 0;
  float beta = 0;
};

namespace scalar {

inline constexpr double kSqrtHalf = 0.70710678118654752440;
inline constexpr double kSqrtTwoOverPi = 0.79788456080286535588;
inline constexpr double kGeluCubic = 0.044715;

// Whether, on integers, the caller must report a second operand of 0 as kDivisionByZero.
WINNOW_HOST_DEVICE constexpr bool faults_on_zero(ScalarOp op) {
  return op == ScalarOp::kDiv || op == ScalarOp::kMod || op == ScalarOp::kFmod;
}

// The chains below are tables, with a line for each op.
// clang-format off
namespace detail {

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;

template <typename T>
inline constexpr bool kIsFloat = kSame<Wide<T>, float> || kSame<T, double>;

template <typename T>
inline constexpr bool kIsSigned = T(-1) < T(0);

#ifdef __CUDACC__
#define WINNOW_LIBM(name) ::name
#else
#define WINNOW_LIBM(name) __builtin_##name
#endif
#define WINNOW_OVERLOAD(name)                                                \
  WINNOW_HOST_DEVICE float name(float x) { return WINNOW_LIBM(name##f)(x); } \
  WINNOW_HOST_DEVICE double name(double x) { return WINNOW_LIBM(name)(x); }
WINNOW_OVERLOAD(fabs) WINNOW_OVERLOAD(floor) WINNOW_OVERLOAD(ceil) WINNOW_OVERLOAD(rint)
WINNOW_OVERLOAD(sqrt) WINNOW_OVERLOAD(exp) WINNOW_OVERLOAD(expm1) WINNOW_OVERLOAD(log)
WINNOW_OVERLOAD(log1p) WINNOW_OVERLOAD(erf) WINNOW_OVERLOAD(sin) WINNOW_OVERLOAD(cos)
WINNOW_OVERLOAD(tan) WINNOW_OVERLOAD(asin) WINNOW_OVERLOAD(acos) WINNOW_OVERLOAD(atan)
WINNOW_OVERLOAD(sinh) WINNOW_OVERLOAD(cosh) WINNOW_OVERLOAD(tanh) WINNOW_OVERLOAD(asinh)
WINNOW_OVERLOAD(acosh) WINNOW_OVERLOAD(atanh)
WINNOW_HOST_DEVICE float pow(float x, float y) { return WINNOW_LIBM(powf)(x, y); }
WINNOW_HOST_DEVICE double pow(double x, double y) { return WINNOW_LIBM(pow)(x, y); }
WINNOW_HOST_DEVICE float fmod(float x, float y) { return WINNOW_LIBM(fmodf)(x, y); }
WINNOW_HOST_DEVICE double fmod(double x, double y) { return WINNOW_LIBM(fmod)(x, y); }
#undef WINNOW_OVERLOAD
#undef WINNOW_LIBM

template <typename T>
WINNOW_HOST_DEVICE bool is_nan(T x) {
  return !(x <= x);  // NOLINT(misc-redundant-expression)
}

// Rounds a result to its type. Devices disagree on a NaN's payload, so there is only one NaN.
template <typename Out, typename T>
WINNOW_HOST_DEVICE Out finish(T x) {
  if constexpr (kSame<Out, float>) return is_nan(x) ? bits_as<float>(~uint32_t(0) >> 1) : x;
  else if constexpr (kSame<Out, double>) return is_nan(x) ? bits_as<double>(~uint64_t(0) >> 1) : x;
  else return Out(x);
}

// An integer in a type whose arithmetic wraps; a float as it is.
template <typename T>
WINNOW_HOST_DEVICE auto wrapping(T x) {
  if constexpr (kIsFloat<T>) return x;
  else if constexpr (sizeof(T) == 8) return uint64_t(x);
  else return uint32_t(x);
}

// Both give NaN if either operand is, and `a` in a tie.
template <typename T>
WINNOW_HOST_DEVICE T smaller(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}
template <typename T>
WINNOW_HOST_DEVICE T larger(T a, T b) {
  return a < b || is_nan(b) ? b : a;
}

template <typename T>
WINNOW_HOST_DEVICE bool is_negative(T x) {
  if constexpr (kIsSigned<T>) return x < 0;
  else return false;
}

// Towards zero, with the last bit set if anything was lost. Rounding that again, to 16 bits, gives
// what a single rounding would.
WINNOW_HOST_DEVICE float round_to_odd(double x) {
  const float nearest = float(x);
  if (double(nearest) == x || is_nan(x)) return nearest;
  const bool rounded_away = fabs(double(nearest)) > fabs(x);
  return bits_as<float>((bits_as<uint32_t>(nearest) - (rounded_away ? 1 : 0)) | 1);
}

template <typename Int, typename Float>
WINNOW_HOST_DEVICE Int saturate(Float x) {
  constexpr int kBits = 8 * sizeof(Int) - (kIsSigned<Int> ? 1 : 0);
  constexpr Int kMost = Int(~uint64_t(0) >> (64 - kBits));
  constexpr Int kLeast = Int(~kMost);
  constexpr Float kPastMost = 2 * Float(uint64_t(1) << (kBits - 1));
  if (x >= kPastMost) return kMost;
  if (x > Float(kLeast)) return Int(x);
  return is_nan(x) ? 0 : kLeast;
}

template <typename Out, typename T>
WINNOW_HOST_DEVICE Out convert(T x) {
  if constexpr (kSame<Out, bool>) return x != T(0);
  else if constexpr (!kIsFloat<Out> && kIsFloat<T>) return saturate<Out>(x);
  else if constexpr (sizeof(Out) == 2 && kSame<T, double>) return Out(round_to_odd(x));
  else if constexpr (kIsFloat<T>) return finish<Out>(Wide<Out>(x));
  else return Out(Wide<Out>(x));
}

template <typename T>
WINNOW_HOST_DEVICE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <typename T>
WINNOW_HOST_DEVICE T softplus(T x) {
  return larger(x, T(0)) + log1p(exp(-fabs(x)));
}

template <typename T>
WINNOW_HOST_DEVICE T hard_sigmoid(T x, T slope, T offset) {
  return smaller(larger(slope * x + offset, T(0)), T(1));
}

template <ScalarOp kOp, typename T>
WINNOW_HOST_DEVICE T activation(T x, T alpha, T beta) {
  using Op = ScalarOp;
  if constexpr (kOp == Op::kSigmoid) return sigmoid(x);
  else if constexpr (kOp == Op::kHardSwish) return x * hard_sigmoid(x, T(1) / 6, T(0.5));
  else if constexpr (kOp == Op::kSoftplus) return softplus(x);
  else if constexpr (kOp == Op::kSoftsign) return x / (1 + fabs(x));
  else if constexpr (kOp == Op::kGelu) return T(0.5) * x * (1 + erf(x * T(kSqrtHalf)));
  else if constexpr (kOp == Op::kGeluTanh)  // (1 + tanh(y)) / 2 is sigmoid(2y).
    return x * sigmoid(T(2 * kSqrtTwoOverPi) * (x + T(kGeluCubic) * x * x * x));
  else if constexpr (kOp == Op::kMish) return x * tanh(softplus(x));
  else if constexpr (kOp == Op::kLeakyRelu) return x < 0 ? alpha * x : x;
  else if constexpr (kOp == Op::kElu) return x < 0 ? alpha * expm1(x) : x;
  else if constexpr (kOp == Op::kCelu) return x < 0 ? alpha * expm1(x / alpha) : x;
  else if constexpr (kOp == Op::kSwish) return x * sigmoid(alpha * x);
  else if constexpr (kOp == Op::kThresholdedRelu) return x > alpha ? x : 0;
  else if constexpr (kOp == Op::kHardSigmoid) return hard_sigmoid(x, alpha, beta);
  else if constexpr (kOp == Op::kSelu) return beta * (x > 0 ? x : alpha * expm1(x));
  else {
    static_assert(kOp == Op::kShrink);
    return x < -alpha ? x + beta : x > alpha ? x - beta : 0;
  }
}

template <ScalarOp kOp, typename T>
WINNOW_HOST_DEVICE auto unary([[maybe_unused]] ScalarParams params, T x) {
  using Op = ScalarOp;
  if constexpr (kOp == Op::kIsNaN) return is_nan(x);
  else if constexpr (kOp == Op::kIsInf)
    return fabs(x) == T(bits_as<float>(0x7f800000)) && (x > 0 ? params.alpha : params.beta) != 0;
  else if constexpr (kOp == Op::kNot && kSame<T, bool>) return !x;
  else if constexpr (kOp == Op::kNot) return ~x;
  else if constexpr (kOp == Op::kNeg) return -wrapping(x);
  else if constexpr (kOp == Op::kAbs && kIsFloat<T>) return fabs(x);
  else if constexpr (kOp == Op::kAbs) return is_negative(x) ? -wrapping(x) : wrapping(x);
  else if constexpr (kOp == Op::kSign)
    return is_nan(x) ? x : T(is_negative(x) ? -1 : x > 0 ? 1 : 0);
  else if constexpr (kOp == Op::kRelu) return larger(x, T(0));
  else if constexpr (kOp == Op::kFloor) return floor(x);
  else if constexpr (kOp == Op::kCeil) return ceil(x);
  else if constexpr (kOp == Op::kRound) return rint(x);
  else if constexpr (kOp == Op::kSqrt) return sqrt(x);
  else if constexpr (kOp == Op::kReciprocal) return 1 / x;
  else if constexpr (kOp == Op::kExp) return exp(x);
  else if constexpr (kOp == Op::kLog) return log(x);
  else if constexpr (kOp == Op::kErf) return erf(x);
  else if constexpr (kOp == Op::kExpm1) return expm1(x);
  else if constexpr (kOp == Op::kLog1p) return log1p(x);
  else if constexpr (kOp == Op::kSin) return sin(x);
  else if constexpr (kOp == Op::kCos) return cos(x);
  else if constexpr (kOp == Op::kTan) return tan(x);
  else if constexpr (kOp == Op::kAsin) return asin(x);
  else if constexpr (kOp == Op::kAcos) return acos(x);
  else if constexpr (kOp == Op::kAtan) return atan(x);
  else if constexpr (kOp == Op::kSinh) return sinh(x);
  else if constexpr (kOp == Op::kCosh) return cosh(x);
  else if constexpr (kOp == Op::kTanh) return tanh(x);
  else if constexpr (kOp == Op::kAsinh) return asinh(x);
  else if constexpr (kOp == Op::kAcosh) return acosh(x);
  else if constexpr (kOp == Op::kAtanh) return atanh(x);
  else return activation<kOp>(x, T(params.alpha), T(params.beta));
}

// For integers, dividing the least value by -1 would trap.
template <typename T>
WINNOW_HOST_DEVICE T quotient(T a, T b) {
  if constexpr (kIsFloat<T>) return a / b;
  else return b == 0 ? 0 : kIsSigned<T> && b == T(-1) ? T(-wrapping(a)) : T(a / b);
}

template <typename T>
WINNOW_HOST_DEVICE T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) return fmod(a, b);
  else return b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : T(a % b);
}

template <typename T>
WINNOW_HOST_DEVICE T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if (rest == 0) return is_negative(b) ? T(-T(0)) : T(0);
  return is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
}

// A count that is negative, or the type's width or more, shifts every bit out.
template <typename T>
WINNOW_HOST_DEVICE auto shift_right(T a, T count) {
  constexpr uint32_t kBits = 8 * sizeof(T);
  if constexpr (kIsSigned<T>) return a >> (wrapping(count) < kBits ? count : kBits - 1);
  else return count < kBits ? wrapping(a) >> count : 0;
}

template <typename T>
WINNOW_HOST_DEVICE T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return exponent == 2 ? base * base : pow(base, exponent);
  } else {
    // 1 / base^n truncates to 0 unless the base is 1 or -1, for which only n's parity counts.
    if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
    auto result = wrapping(T(1));
    auto square = wrapping(base);
    for (auto rest = wrapping(exponent); rest != 0; rest >>= 1, square *= square)
      if ((rest & 1) != 0) result *= square;
    return T(result);
  }
}

template <ScalarOp kOp, typename T>
WINNOW_HOST_DEVICE auto binary(T a, T b) {
  using Op = ScalarOp;
  if constexpr (kOp == Op::kEqual) return a == b;
  else if constexpr (kOp == Op::kLess) return a < b;
  else if constexpr (kOp == Op::kLessOrEqual) return a <= b;
  else if constexpr (kOp == Op::kAnd) return a & b;
  else if constexpr (kOp == Op::kOr) return a | b;
  else if constexpr (kOp == Op::kXor) return a ^ b;
  else if constexpr (kOp == Op::kShiftLeft)
    return wrapping(b) < 8 * sizeof(T) ? wrapping(a) << b : 0;
  else if constexpr (kOp == Op::kShiftRight) return shift_right(a, b);
  else if constexpr (kOp == Op::kAdd) return wrapping(a) + wrapping(b);
  else if constexpr (kOp == Op::kSub) return wrapping(a) - wrapping(b);
  else if constexpr (kOp == Op::kMul) return wrapping(a) * wrapping(b);
  else if constexpr (kOp == Op::kDiv) return quotient(a, b);
  else if constexpr (kOp == Op::kPow) return power(a, b);
  else if constexpr (kOp == Op::kMin) return smaller(a, b);
  else if constexpr (kOp == Op::kMax) return larger(a, b);
  else if constexpr (kOp == Op::kPRelu) return is_negative(a) ? T(wrapping(a) * wrapping(b)) : a;
  else if constexpr (kOp == Op::kMod) return floored_remainder(a, b);
  else {
    static_assert(kOp == Op::kFmod);
    return truncated_remainder(a, b);
  }
}

}  // namespace detail
// clang-format on

// Types are bool, the eight integers, float, double, Half and BFloat16. The last two compute in
// float.
template <ScalarOp kOp, typename Out, typename A>
WINNOW_HOST_DEVICE Out apply([[maybe_unused]] ScalarParams params, A a) {
  if constexpr (kOp == ScalarOp::kCast)
    return detail::convert<Out>(Wide<A>(a));
  else
    return detail::finish<Out>(detail::unary<kOp>(params, Wide<A>(a)));
}

template <ScalarOp kOp, typename Out, typename A>
WINNOW_HOST_DEVICE Out apply(ScalarParams, A a, A b) {
  return detail::finish<Out>(detail::binary<kOp>(Wide<A>(a), Wide<A>(b)));
}

template <ScalarOp kOp, typename Out, typename A, typename B, typename C>
WINNOW_HOST_DEVICE Out apply(ScalarParams, A a, B b, C c) {
  if constexpr (kOp == ScalarOp::kWhere) {
    return a ? b : c;
  } else if constexpr (kOp == ScalarOp::kClip) {
    using T = Wide<A>;
    return detail::finish<Out>(detail::smaller(detail::larger(T(a), T(b)), T(c)));
  } else {
    static_assert(kOp == ScalarOp::kDequantize);
    return detail::finish<Out>((float(a) - float(c)) * float(b));
  }
}

}  // namespace scalar
}  // namespace winnow
