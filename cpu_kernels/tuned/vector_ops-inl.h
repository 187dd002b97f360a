// The scalar ops on Highway vectors. Highway includes this once for each target.
#if defined(WINNOW_VECTOR_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_VECTOR_OPS_INL_H
#undef WINNOW_VECTOR_OPS_INL_H
#else
#define WINNOW_VECTOR_OPS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "core/scalar_ops.h"
#include "cpu_kernels/tuned/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE::vector {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
HWY_INLINE V constant(hn::TFromV<V> value) {
  return hn::Set(hn::DFromV<V>(), value);
}

// Coefficients are in rising order.
template <class V, typename... Rest>
HWY_INLINE V polynomial([[maybe_unused]] V x, float first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return constant<V>(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, constant<V>(first));
  }
}

// The functions of floats need not keep a NaN: `approximate` restores it.
template <class V>
HWY_INLINE V exp(V x) {
  constexpr float kOverflows = 89;
  return hn::Exp(hn::DFromV<V>(), hn::Min(x, constant<V>(kOverflows)));
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V one = constant<V>(1), small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

template <class V>
HWY_INLINE V tanh(V x) {
  constexpr float kRoundsToOne = 10;
  return hn::Tanh(hn::DFromV<V>(),
                  hn::Clamp(x, constant<V>(-kRoundsToOne), constant<V>(kRoundsToOne)));
}

// For x >= 0. A minimax fit of log(erfc(x)) / x on [0, 4], whose absolute error in erfc is 4e-8.
template <class V>
HWY_INLINE V erfc(V x) {
  const V end = constant<V>(4), inside = hn::Min(x, end);
  const V slope = polynomial(inside, -1.12838123f, -0.636580549f, -0.10301684f, 0.019832847f,
                             -8.63243115e-4f, -8.06564768e-4f, 2.30787997e-4f, -2.09032292e-5f);
  return hn::IfThenElseZero(hn::Lt(x, end), hn::Exp(hn::DFromV<V>(), hn::Mul(inside, slope)));
}

// Near zero, 1 - erfc would cancel, so a minimax fit of erf(x) / x on [0, 0.75] serves there.
template <class V>
HWY_INLINE V erf(V x) {
  const V near_zero = hn::Mul(x, polynomial(hn::Mul(x, x), 1.12837909f, -0.376119294f, 0.112737332f,
                                            -0.0263601717f, 0.0041587455f));
  const V beyond = hn::CopySignToAbs(hn::Sub(constant<V>(1), vector::erfc(hn::Abs(x))), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), constant<V>(0.75f)), near_zero, beyond);
}

template <class V>
HWY_INLINE V gelu(V x) {
  const V scaled = hn::Mul(hn::Abs(x), constant<V>(scalar::kSqrtHalf));
  const V tail = hn::Mul(constant<V>(0.5f), vector::erfc(scaled));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(constant<V>(1), tail)));
}

template <class V>
HWY_INLINE V gelu_tanh(V x) {
  const V cubic = hn::Mul(x, polynomial(hn::Mul(x, x), 1, scalar::kGeluCubic));
  return hn::Mul(x, sigmoid(hn::Mul(constant<V>(2 * scalar::kSqrtTwoOverPi), cubic)));
}

// The chains below are tables, with a line for each op.
// clang-format off
template <ScalarOp kOp, class V>
HWY_INLINE V approximate(V x, [[maybe_unused]] V alpha) {
  using enum ScalarOp;
  V y;
  if constexpr (kOp == kExp) y = vector::exp(x);
  else if constexpr (kOp == kSigmoid) y = sigmoid(x);
  else if constexpr (kOp == kTanh) y = vector::tanh(x);
  else if constexpr (kOp == kErf) y = vector::erf(x);
  else if constexpr (kOp == kGelu) y = gelu(x);
  else if constexpr (kOp == kGeluTanh) y = gelu_tanh(x);
  else {
    static_assert(kOp == kSwish);
    y = hn::Mul(x, sigmoid(hn::Mul(alpha, x)));
  }
  return hn::IfThenElse(hn::IsNaN(x), x, y);
}

template <ScalarOp kOp, class V>
HWY_INLINE V extreme(V a, V b) {
  if constexpr (!hwy::IsFloat<hn::TFromV<V>>()) {
    return kOp == ScalarOp::kMin ? hn::Min(a, b) : hn::Max(a, b);
  } else {
    const auto wins = kOp == ScalarOp::kMin ? hn::Lt(b, a) : hn::Lt(a, b);
    return hn::IfThenElse(hn::Or(wins, hn::IsNaN(b)), b, a);
  }
}

template <class V>
HWY_INLINE V clip(V x, V low, V high) {
  return extreme<ScalarOp::kMin>(extreme<ScalarOp::kMax>(x, low), high);
}

template <class V>
HWY_INLINE V hard_sigmoid(V x, V slope, V offset) {
  return clip(hn::Add(hn::Mul(slope, x), offset), constant<V>(0), constant<V>(1));
}

template <ScalarOp kOp, class V>
HWY_INLINE V shift(V x, V by) {
  const V most = constant<V>(8 * sizeof(hn::TFromV<V>) - 1);
  const V legal = hn::And(by, most);
  if constexpr (hwy::IsSigned<hn::TFromV<V>>())  // Only a right shift reads its operand as signed.
    return hn::Shr(x, hn::IfThenElse(hn::Eq(by, legal), legal, most));
  else
    return hn::IfThenElseZero(hn::Eq(by, legal),
                              kOp == ScalarOp::kShiftLeft ? hn::Shl(x, legal) : hn::Shr(x, legal));
}

// A comparison gives a mask. For an op of one operand, `b` and `c` are its alpha and beta.
template <ScalarOp kOp, class V>
HWY_INLINE auto apply(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) {
  using enum ScalarOp;
  if constexpr (kOp == kCast) return a;
  else if constexpr (kOp == kEqual) return hn::Eq(a, b);
  else if constexpr (kOp == kLess) return hn::Lt(a, b);
  else if constexpr (kOp == kLessOrEqual) return hn::Le(a, b);
  else if constexpr (kOp == kNot) return hn::Not(a);
  else if constexpr (kOp == kAnd) return hn::And(a, b);
  else if constexpr (kOp == kOr) return hn::Or(a, b);
  else if constexpr (kOp == kXor) return hn::Xor(a, b);
  else if constexpr (kOp == kShiftLeft || kOp == kShiftRight) return shift<kOp>(a, b);
  else if constexpr (kOp == kAdd) return hn::Add(a, b);
  else if constexpr (kOp == kSub) return hn::Sub(a, b);
  else if constexpr (kOp == kMul) return hn::Mul(a, b);
  else if constexpr (kOp == kDiv) return hn::Div(a, b);
  else if constexpr (kOp == kMin || kOp == kMax) return extreme<kOp>(a, b);
  else if constexpr (kOp == kClip) return clip(a, b, c);
  else if constexpr (kOp == kWhere) return hn::IfThenElse(hn::Eq(a, constant<V>(0)), c, b);
  else if constexpr (kOp == kNeg) return hn::Neg(a);
  else if constexpr (kOp == kAbs) return hn::Abs(a);
  else if constexpr (kOp == kFloor) return hn::Floor(a);
  else if constexpr (kOp == kCeil) return hn::Ceil(a);
  else if constexpr (kOp == kRound) return hn::Round(a);
  else if constexpr (kOp == kSqrt) return hn::Sqrt(a);
  else if constexpr (kOp == kReciprocal) return hn::Div(constant<V>(1), a);
  else if constexpr (kOp == kRelu) return hn::IfThenZeroElse(hn::Lt(a, constant<V>(0)), a);
  else if constexpr (kOp == kLeakyRelu || kOp == kPRelu)
    return hn::IfThenElse(hn::Lt(a, constant<V>(0)), hn::Mul(a, b), a);
  else if constexpr (kOp == kHardSigmoid) return hard_sigmoid(a, b, c);
  else if constexpr (kOp == kHardSwish)
    return hn::Mul(a, hard_sigmoid(a, constant<V>(1.0f / 6), constant<V>(0.5f)));
  else return approximate<kOp>(a, b);
}
// clang-format on

}  // namespace winnow::HWY_NAMESPACE::vector
HWY_AFTER_NAMESPACE();

#endif
