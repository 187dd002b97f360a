// What TopK and NMS order: an element's key above its index, in one integer, of which the least is
// the best. Highway includes this once for each target.
#if defined(WINNOW_ENTRIES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_ENTRIES_INL_H
#undef WINNOW_ENTRIES_INL_H
#else
#define WINNOW_ENTRIES_INL_H
#endif

#include <hwy/highway.h>

#include <bit>

#include "core/order_key.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// OrderKey, for a vector of elements. `Bits` is the unsigned integer of an element's size.
template <typename Bits>
class KeyMaker {
 public:
  using Key = std::conditional_t<sizeof(Bits) == sizeof(uint64_t), uint64_t, uint32_t>;
  using Entry = std::conditional_t<sizeof(Bits) == sizeof(uint64_t), __uint128_t, uint64_t>;
  using Tag = hn::ScalableTag<Key>;
  using Keys = hn::Vec<Tag>;
  using Narrow = hn::Rebind<Bits, Tag>;

  static constexpr int kKeyBits = 8 * sizeof(Key);
  static constexpr int kMaxLanes = hn::MaxLanes(Tag());

  KeyMaker(DType type, bool largest) : order_(order_key<Key>(type, largest)) {}

  static int64_t lanes() { return hn::Lanes(Tag()); }
  const OrderKey<Key>& order() const { return order_; }

  HWY_INLINE Keys load(const Bits* from) const { return keys_of(hn::LoadU(Narrow(), from)); }

  HWY_INLINE Keys load(const Bits* from, int64_t count) const {
    return keys_of(hn::LoadN(Narrow(), from, count));
  }

  // Writes entries for the chosen lanes, whose indices count up from `first`, and gives their
  // number. `to` has room for a whole vector of them.
  HWY_INLINE static int64_t append(Keys keys, hn::Mask<Tag> chosen, int64_t first, Entry* to) {
    static_assert(std::endian::native == std::endian::little);
    const Tag d;
    const Keys indices = hn::Add(hn::Iota(d, 0), hn::Set(d, first));
    hn::StoreInterleaved2(hn::Compress(indices, chosen), hn::Compress(keys, chosen), d,
                          reinterpret_cast<Key*>(to));
    return hn::CountTrue(d, chosen);
  }

  HWY_INLINE Keys keys_of(hn::Vec<Narrow> elements) const {
    const Tag d;
    Keys bits;
    if constexpr (sizeof(Bits) == sizeof(Key)) {
      bits = elements;
    } else {
      bits = hn::ShiftLeft<kKeyBits - 8 * sizeof(Bits)>(hn::PromoteTo(d, elements));
    }
    const Keys sign =
        hn::BitCast(d, hn::BroadcastSignBit(hn::BitCast(hn::RebindToSigned<Tag>(), bits)));
    const Keys negative = hn::And(sign, hn::Set(d, order_.is_float));
    const Keys twos_complement = hn::Sub(hn::Xor(bits, hn::ShiftRight<1>(negative)), negative);
    const Keys keys = hn::Add(twos_complement, hn::Set(d, order_.offset));
    return hn::Xor(hn::Min(keys, hn::Set(d, order_.ceiling)), hn::Set(d, order_.flip));
  }

 private:
  OrderKey<Key> order_;
};

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
