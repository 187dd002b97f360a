// How a scatter combines an update with what is there, with the same bits on host and device.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/half.h"

namespace winnow {

enum class ScatterReduction : int32_t { kNone, kAdd, kMul, kMin, kMax };

template <typename T>
struct Complex {
  T real, imaginary;
};

// Processors disagree on which NaN an operation gives, so a scatter stores only this one.
template <typename T>
WINNOW_HOST_DEVICE T with_canonical_nan(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? bits_as<float>(~uint32_t{0} >> 1) : value;
  } else if constexpr (std::is_same_v<T, double>) {
    return std::isnan(value) ? bits_as<double>(~uint64_t{0} >> 1) : value;
  } else {
    return value;  // The 16-bit floats have one NaN already.
  }
}

// Propagates NaN and puts -0 below +0, so that the order of updates cannot matter.
template <typename Float>
WINNOW_HOST_DEVICE Float float_extreme(bool greatest, Float a, Float b) {
  using Bits = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  if (std::isnan(a) || std::isnan(b)) return a + b;
  if (a != b) return (a > b) == greatest ? a : b;
  return bits_as<Float>(greatest ? bits_as<Bits>(a) & bits_as<Bits>(b)
                                 : bits_as<Bits>(a) | bits_as<Bits>(b));
}

// For any reduction but kNone. Integers wrap, and floats round to `T` after every update.
template <typename T>
WINNOW_HOST_DEVICE T reduce_update(ScatterReduction reduction, T held, T update) {
  using enum ScatterReduction;
  if constexpr (std::is_same_v<T, bool>) {
    return reduction == kAdd || reduction == kMax ? held || update : held && update;
  } else if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    if (reduction == kAdd) return T(Unsigned(held) + Unsigned(update));
    if (reduction == kMul) return T(Unsigned(held) * Unsigned(update));
    return (held > update) == (reduction == kMax) ? held : update;
  } else {
    const Wide<T> a = held, b = update;
    if (reduction == kAdd) return with_canonical_nan(T(a + b));
    if (reduction == kMul) return with_canonical_nan(T(a * b));
    return with_canonical_nan(T(float_extreme(reduction == kMax, a, b)));
  }
}

// Complex numbers have no order, so this is for kAdd and kMul only.
template <typename T>
WINNOW_HOST_DEVICE Complex<T> reduce_update(ScatterReduction reduction, Complex<T> a,
                                            Complex<T> b) {
  if (reduction == ScatterReduction::kAdd)
    return {with_canonical_nan(a.real + b.real), with_canonical_nan(a.imaginary + b.imaginary)};
  return {with_canonical_nan(a.real * b.real - a.imaginary * b.imaginary),
          with_canonical_nan(a.real * b.imaginary + a.imaginary * b.real)};
}

}  // namespace winnow
