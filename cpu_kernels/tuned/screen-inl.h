// A quick test of whether a block of elements can beat a TopK's bound. It works on the elements'
// own bits, and so is several times cheaper than making their keys. Highway includes this once for
// each target.
#if defined(WINNOW_SCREEN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_SCREEN_INL_H
#undef WINNOW_SCREEN_INL_H
#else
#define WINNOW_SCREEN_INL_H
#endif

#include <hwy/highway.h>

#include "core/order_key.h"
#include "cpu_kernels/tuned/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Passes every element that beats the bound, and of the others only NaNs and zeros.
template <typename Bits>
class Screen {
  using Signed = hwy::MakeSigned<Bits>;
  using Tag = hn::ScalableTag<Bits>;
  static constexpr int kVectors = 4;
  static constexpr Bits kOnes = hwy::LimitsMax<Bits>(), kMagnitude = kOnes >> 1;
  static constexpr Bits kSign = kOnes ^ kMagnitude;

 public:
  static constexpr int64_t kMaxBlock = kVectors * hn::MaxLanes(Tag());
  static int64_t block() { return kVectors * hn::Lanes(Tag()); }

  Screen() = default;

  template <typename Key>
  Screen(const OrderKey<Key>& order, Bits bound) {
    const bool largest = order.flip != 0;
    const Bits offset = order.offset >> 8 * (sizeof(Key) - sizeof(Bits));
    if (order.is_float == 0) {
      flip_ = (largest ? 0 : kOnes) ^ kSign ^ offset;
      threshold_ = bound ^ flip_;
      return;
    }
    const Bits infinity = offset, magnitude = bound & kMagnitude;
    if (!largest && magnitude > infinity) {  // Any number beats this bound.
      threshold_ = -1;
      last_number_ = 0;
      return;
    }
    if (largest) last_number_ = kSign | infinity;
    flip_ = largest ? 0 : kSign;
    if (magnitude == 0) return;
    // Among negative numbers, the smaller magnitude wins.
    if (((bound ^ flip_) & kSign) != 0) flip_ ^= kMagnitude;
    threshold_ = bound ^ flip_;
  }

  // The start of the first block from `at` on in which an element passes, or else of the elements
  // that fill no block.
  HWY_INLINE int64_t skip_losers(const Bits* x, int64_t at, int64_t count) const {
    const Tag d;
    const hn::RebindToSigned<Tag> as_signed;
    const auto flip = hn::Set(d, flip_), last_number = hn::Set(d, last_number_);
    const auto threshold = hn::Set(as_signed, threshold_);
    const auto flipped = [&](auto bits)
                             HWY_ATTR { return hn::BitCast(as_signed, hn::Xor(bits, flip)); };
    const int64_t lanes = hn::Lanes(d);
    for (; at + block() <= count; at += block()) {
      HWY_UNROLL(4)
      for (int ahead = 0; ahead < int{kMaxBlock * sizeof(Bits)}; ahead += kCacheLineBytes)
        prefetch(x + at, kPrefetchDistance + ahead);
      auto highest = hn::LoadU(d, x + at);
      auto best = flipped(highest);
      HWY_UNROLL(4)
      for (int i = 1; i < kVectors; ++i) {
        const auto bits = hn::LoadU(d, x + at + i * lanes);
        highest = hn::Max(highest, bits);
        best = hn::Max(best, flipped(bits));
      }
      const auto beats = hn::RebindMask(d, hn::Gt(best, threshold));
      if (!hn::AllFalse(d, hn::Or(beats, hn::Gt(highest, last_number)))) break;
    }
    return at;
  }

 private:
  // An element passes if `bits ^ flip_` is above `threshold_` as a signed integer, or if `bits` is
  // above `last_number_`, as those of a negative NaN are.
  Bits flip_ = 0;
  Signed threshold_ = 0;
  Bits last_number_ = kOnes;
};

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
