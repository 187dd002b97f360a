// Folds and maps over lines of floats, for rows and columns alike. Highway includes this once for
// each target.
#if defined(WINNOW_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_STRIP_INL_H
#undef WINNOW_STRIP_INL_H
#else
#define WINNOW_STRIP_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <limits>
#include <numbers>

#include "core/portable.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

HWY_INLINE Floats unchanged(Floats x) { return x; }

// One row, or as many neighbouring columns as a vector has lanes. A fold gives each lane the result
// for its own line, so every lane has the result for a row.
class Strip {
 public:
  static int64_t lanes() { return hn::Lanes(FloatTag()); }

  // How many strips cover `inner` columns.
  static int64_t count(int64_t inner) { return ceil_div(inner, lanes()); }

  // The strip that starts at `column` of a [length, inner] matrix.
  Strip(int64_t length, int64_t inner, int64_t column)
      : is_row_(inner == 1),
        step_(is_row_ ? lanes() : inner),
        used_lanes_(is_row_ ? length % lanes() : std::min(inner - column, lanes())),
        vectors_(is_row_ ? ceil_div(length, lanes()) : length),
        whole_vectors_(is_row_                  ? length / lanes()
                       : used_lanes_ == lanes() ? length
                                                : 0) {}

  // Of `change(x)`.
  template <typename Change>
  HWY_INLINE Floats sum(const float* x, const Change& change) const {
    const FloatTag d;
    const Floats sums = fold(x, hn::Set(d, -0.0f), change,
                             [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); });
    return is_row_ ? hn::SumOfLanes(d, sums) : sums;
  }

  // The greatest, for a caller that will notice a NaN anyway.
  HWY_INLINE Floats top(const float* x) const {
    const FloatTag d;
    const Floats tops = fold(x, hn::Neg(hn::Inf(d)), unchanged,
                             [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); });
    return is_row_ ? hn::MaxOfLanes(d, tops) : tops;
  }

  // The greatest, or the least. NaN wins both, and -0 is less than +0.
  HWY_INLINE Floats extreme(const float* x, bool least = false) const {
    const FloatTag d;
    const hn::RebindToSigned<FloatTag> di;
    using Keys = hn::Vec<decltype(di)>;
    const auto flip = hn::Set(d, least ? -0.0f : 0.0f);
    const auto most = hn::Set(di, std::numeric_limits<int32_t>::max());
    // Between a sign and magnitude and an integer of the same order, either way.
    const auto reorder = [&](Keys bits) HWY_ATTR {
      return hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), most));
    };
    const auto key = [&](Floats value) HWY_ATTR {
      return hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), most,
                            reorder(hn::BitCast(di, hn::Xor(value, flip))));
    };
    const Keys keys =
        fold(x, hn::Not(most), key, [](Keys a, Keys b) HWY_ATTR { return hn::Max(a, b); });
    return hn::Xor(hn::BitCast(d, reorder(is_row_ ? hn::MaxOfLanes(di, keys) : keys)), flip);
  }

  // Sets `y` to `change(inputs...)`. All are laid out as the strip is, and `y` may be an input.
  template <typename Change, typename... Inputs>
  HWY_INLINE void map(float* y, const Change& change, const Inputs*... inputs) const {
    const FloatTag d;
    int64_t at = 0;
    for (; at < whole_vectors_ * step_; at += step_)
      hn::StoreU(change(hn::LoadU(d, inputs + at)...), d, y + at);
    for (; at < vectors_ * step_; at += step_)
      hn::StoreN(change(hn::LoadN(d, inputs + at, used_lanes_)...), d, y + at, used_lanes_);
  }

  // Stores a fold's result for each line.
  HWY_INLINE void store_results(Floats results, float* y) const {
    if (is_row_) {
      *y = hn::GetLane(results);
    } else {
      hn::StoreN(results, FloatTag(), y, used_lanes_);
    }
  }

 private:
  template <typename State, typename Lift, typename Merge>
  HWY_INLINE State fold(const float* x, State identity, const Lift& lift,
                        const Merge& merge) const {
    const FloatTag d;
    const auto whole = [&](int64_t i) HWY_ATTR { return lift(hn::LoadU(d, x + i * step_)); };
    State state = identity;
    int64_t i = 0;
    // Four at a time, so that few merges wait for the one before.
    for (; i + 4 <= whole_vectors_; i += 4)
      state = merge(state, merge(merge(whole(i), whole(i + 1)), merge(whole(i + 2), whole(i + 3))));
    for (; i < whole_vectors_; ++i) state = merge(state, whole(i));
    const auto used = hn::FirstN(hn::DFromV<State>(), used_lanes_);
    for (; i < vectors_; ++i) {
      const State part = lift(hn::LoadN(d, x + i * step_, used_lanes_));
      state = merge(state, hn::IfThenElse(used, part, identity));
    }
    return state;
  }

  bool is_row_;
  int64_t step_;
  int64_t used_lanes_;  // Of a vector that is not whole.
  int64_t vectors_;
  int64_t whole_vectors_;
};

// For x <= 0, to within 3 units in the last place; results that would be subnormal are 0. Unlike
// Highway's Exp, which has twice the instructions, it passes a NaN on.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const FloatTag d;
  constexpr float kLeastNormal = -87.33f;
  constexpr int kMantissaBits = 23;
  // Adding this leaves a whole number in the low bits, with the exponent's bias already in it.
  constexpr float kRounder = 0x1.8p23f + 127;
  // The high part has so few bits that its product with a whole number is exact.
  constexpr float kLn2High = 0x1.62e4p-1f;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

  // x = n ln 2 + rest, and exp(rest) comes from its Taylor series.
  const Floats biased =
      hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), hn::Set(d, kRounder));
  const Floats n = hn::Sub(biased, hn::Set(d, kRounder));
  const Floats rest =
      hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));
  const auto term = [&](Floats higher, float factorial)
                        HWY_ATTR { return hn::MulAdd(higher, rest, hn::Set(d, 1 / factorial)); };
  const Floats series =
      term(term(term(term(term(term(hn::Set(d, 1.0f / 720), 120), 24), 6), 2), 1), 1);
  const Floats power = hn::BitCast(
      d, hn::ShiftLeft<kMantissaBits>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), biased)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, kLeastNormal)), hn::Mul(series, power));
}

// The logarithm of the sum of exp(x - top).
HWY_INLINE Floats log_sum_exp(const Strip& strip, const float* x, Floats top) {
  const Floats sum =
      strip.sum(x, [&](Floats v) HWY_ATTR { return exp_of_negative(hn::Sub(v, top)); });
  return hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(FloatTag(), sum));
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
