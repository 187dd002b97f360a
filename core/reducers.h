// The arithmetic of each reduction, for the reference, nvcc and NVRTC alike. A reducer lifts each
// element to a State, merges States in any grouping from its identity, and finishes the last one.
// `merge` is commutative to the bit, so threads that merge the same pair agree.
#pragma once

#include "core/scalar_ops.h"

#ifndef __CUDACC_RTC__
#include <math.h>
#endif

namespace winnow {

enum class ReduceKind : int32_t {
  kSum,
  kMean,
  kL1,
  kL2,
  kSumSquare,
  kLogSum,
  kProd,
  kLogSumExp,
  kMax,
  kMin,
  // These give a position: the first where there is a tie, or the last.
  kArgMax,
  kArgMin,
  kArgMaxLast,
  kArgMinLast,
};

WINNOW_HOST_DEVICE constexpr bool gives_position(ReduceKind kind) {
  return kind >= ReduceKind::kArgMax;
}

namespace reducing {

template <bool kFirst, typename First, typename Second>
struct Choose {
  using Type = First;
};
template <typename First, typename Second>
struct Choose<false, First, Second> {
  using Type = Second;
};

using scalar::detail::is_nan;
using scalar::detail::kIsFloat;
using scalar::detail::kIsSigned;

template <typename T>
using Word = typename Choose<sizeof(T) == 8, uint64_t, uint32_t>::Type;
template <typename T>
inline constexpr Word<T> kTopBit = Word<T>(1) << (8 * sizeof(Word<T>) - 1);

template <typename Real>
WINNOW_HOST_DEVICE Real infinity() {
  return bits_as<float>(0x7f800000u);
}

// The least and greatest values of a type.
template <typename T>
WINNOW_HOST_DEVICE T highest() {
  if constexpr (kIsFloat<T>) {
    return T(infinity<Wide<T>>());
  } else {
    return T(~uint64_t(0) >> (64 - 8 * sizeof(T) + (kIsSigned<T> ? 1 : 0)));
  }
}

template <typename T>
WINNOW_HOST_DEVICE T lowest() {
  if constexpr (kIsFloat<T>) {
    return T(-infinity<Wide<T>>());
  } else {
    return kIsSigned<T> ? T(-highest<T>() - 1) : T(0);
  }
}

// As Cast does: an integer type truncates and saturates, and NaN gives 0.
template <typename T, typename Real>
WINNOW_HOST_DEVICE T from_real(Real value) {
  return scalar::apply<ScalarOp::kCast, T>({}, value);
}

// Grows with the value, or falls with it if `least`. Either way NaN gets the greatest key, and -0
// counts as less than +0. Unlike a TopK key, it can be turned back into the value.
template <typename T>
WINNOW_HOST_DEVICE Word<T> extreme_key(T x, bool least) {
  const Word<T> flip = least ? ~Word<T>(0) : 0;
  if constexpr (kIsFloat<T>) {
    const Wide<T> value = x;
    const auto bits = bits_as<Word<T>>(value);
    if (is_nan(value)) return ~Word<T>(0);
    return (bits >= kTopBit<T> ? ~bits : bits | kTopBit<T>)^flip;
  } else {
    return Word<T>(x) ^ (kIsSigned<T> ? kTopBit<T> : 0) ^ flip;
  }
}

template <typename T>
WINNOW_HOST_DEVICE T from_extreme_key(Word<T> key, bool least) {
  const Word<T> rising = least ? ~key : key;
  if constexpr (kIsFloat<T>) {
    if (key == ~Word<T>(0)) return T(bits_as<Wide<T>>(key >> 1));  // The one NaN, with no sign.
    return T(bits_as<Wide<T>>(rising >= kTopBit<T> ? rising ^ kTopBit<T> : ~rising));
  } else {
    return T(rising ^ (kIsSigned<T> ? kTopBit<T> : 0));
  }
}

}  // namespace reducing

// What sums and products of `T` are kept in: at least float, or 64 bits that wrap.
template <typename T>
using Accumulator = typename reducing::Choose<reducing::kIsFloat<T>, Wide<T>, uint64_t>::Type;

// What adding leaves unchanged: for floats that is -0, since +0 would turn a -0 into +0.
template <typename Sum>
WINNOW_HOST_DEVICE constexpr Sum empty_sum() {
  return -Sum(0);
}

// What a CumSum starts from. An exclusive one shows it, so there it is +0.
template <typename Sum>
WINNOW_HOST_DEVICE constexpr Sum scan_start(bool exclusive) {
  return exclusive ? Sum(0) : empty_sum<Sum>();
}

// For the kinds from kSum to kLogSum.
template <typename T, typename Sum = Accumulator<T>>
struct SumReducer {
  using State = Sum;
  using Result = T;

  ReduceKind kind;

  WINNOW_HOST_DEVICE State identity() const { return empty_sum<Sum>(); }
  WINNOW_HOST_DEVICE State merge(State a, State b) const { return a + b; }

  WINNOW_HOST_DEVICE State lift(T x, int64_t /*position*/) const {
    const State value = Wide<T>(x);
    if (kind == ReduceKind::kL2 || kind == ReduceKind::kSumSquare) return value * value;
    if (kind != ReduceKind::kL1) return value;
    if constexpr (reducing::kIsFloat<T>) {
      return fabs(value);
    } else {
      return x > 0 ? value : -value;
    }
  }

  WINNOW_HOST_DEVICE T finish(State total, int64_t length) const {
    if (length == 0) total = 0;
    if constexpr (reducing::kIsFloat<T>) {
      if (kind == ReduceKind::kMean && length > 0) total /= State(length);
      if (kind == ReduceKind::kL2) total = sqrt(total);
      if (kind == ReduceKind::kLogSum) total = log(total);
      return reducing::from_real<T>(total);
    } else {
      using Whole = typename reducing::Choose<reducing::kIsSigned<T>, int64_t, uint64_t>::Type;
      if (kind == ReduceKind::kMean && length > 0) return T(Whole(total) / Whole(length));
      if (kind == ReduceKind::kL2) return reducing::from_real<T>(sqrt(double(total)));
      if (kind == ReduceKind::kLogSum) return reducing::from_real<T>(log(double(Whole(total))));
      return T(total);
    }
  }
};

template <typename T, typename Product = Accumulator<T>>
struct ProductReducer {
  using State = Product;
  using Result = T;

  ReduceKind kind;

  WINNOW_HOST_DEVICE State identity() const { return 1; }
  WINNOW_HOST_DEVICE State merge(State a, State b) const { return a * b; }
  WINNOW_HOST_DEVICE State lift(T x, int64_t /*position*/) const { return Wide<T>(x); }
  WINNOW_HOST_DEVICE T finish(State total, int64_t /*length*/) const { return T(Wide<T>(total)); }
};

// Stands for sum * exp(shift), which could itself overflow.
template <typename Real>
struct ShiftedSum {
  Real shift;
  Real sum;
};

template <typename T,
          typename Real = typename reducing::Choose<reducing::kIsFloat<T>, Wide<T>, double>::Type>
struct LogSumExpReducer {
  using State = ShiftedSum<Real>;
  using Result = T;

  ReduceKind kind;

  WINNOW_HOST_DEVICE State identity() const { return {-reducing::infinity<Real>(), 0}; }
  WINNOW_HOST_DEVICE State lift(T x, int64_t /*position*/) const { return {Real(Wide<T>(x)), 1}; }

  WINNOW_HOST_DEVICE State merge(State a, State b) const {
    const State high = a.shift > b.shift ? a : b;
    const State low = a.shift > b.shift ? b : a;
    // Equal infinities have no difference.
    const Real weight = low.shift == high.shift ? Real(1) : exp(low.shift - high.shift);
    return {high.shift, high.sum + low.sum * weight};
  }

  WINNOW_HOST_DEVICE T finish(State total, int64_t /*length*/) const {
    return reducing::from_real<T>(total.shift + log(total.sum));
  }
};

// For kMax and kMin. NaN wins both.
template <typename T>
struct ExtremeReducer {
  using State = reducing::Word<T>;
  using Result = T;

  ReduceKind kind;

  WINNOW_HOST_DEVICE bool least() const { return kind == ReduceKind::kMin; }
  WINNOW_HOST_DEVICE State identity() const {
    return lift(least() ? reducing::highest<T>() : reducing::lowest<T>(), 0);
  }
  WINNOW_HOST_DEVICE State merge(State a, State b) const { return a > b ? a : b; }
  WINNOW_HOST_DEVICE State lift(T x, int64_t /*position*/) const {
    return reducing::extreme_key(x, least());
  }
  WINNOW_HOST_DEVICE T finish(State key, int64_t /*length*/) const {
    return reducing::from_extreme_key<T>(key, least());
  }
};

// For the kinds that give a position. NaN wins, and zeros of either sign tie.
template <typename T>
struct PositionReducer {
  struct State {
    uint64_t key;
    int64_t precedence;  // Settles ties: the position, or its complement if the first should win.
  };
  using Result = int64_t;

  ReduceKind kind;

  WINNOW_HOST_DEVICE State identity() const { return {0, reducing::lowest<int64_t>()}; }

  WINNOW_HOST_DEVICE State merge(State a, State b) const {
    return a.key > b.key || (a.key == b.key && a.precedence > b.precedence) ? a : b;
  }

  WINNOW_HOST_DEVICE State lift(T x, int64_t position) const {
    const bool least = kind == ReduceKind::kArgMin || kind == ReduceKind::kArgMinLast;
    const Wide<T> value = Wide<T>(x) + Wide<T>(0);  // Turns -0 into +0.
    return {reducing::extreme_key(value, least),
            kind >= ReduceKind::kArgMaxLast ? position : ~position};
  }

  WINNOW_HOST_DEVICE int64_t finish(State best, int64_t length) const {
    if (length == 0) return 0;
    return best.precedence < 0 ? ~best.precedence : best.precedence;
  }
};

}  // namespace winnow
