// Loads and stores that widen 16-bit floats to float. Highway includes this once for each target.
#if defined(WINNOW_WIDE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_WIDE_VECTORS_INL_H
#undef WINNOW_WIDE_VECTORS_INL_H
#else
#define WINNOW_WIDE_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "core/half.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using HighwayHalf = std::conditional_t<std::is_same_v<T, Half>, hwy::float16_t, hwy::bfloat16_t>;

template <typename D, typename T>
HWY_INLINE hn::Vec<D> load_wide(D d, const T* from) {
  if constexpr (std::is_same_v<T, Half> && HWY_TARGET > HWY_AVX2) {
    // Where the processor has no conversion, Highway's loses infinities and NaNs.
    std::array<float, hn::MaxLanes(D())> lanes;
    std::copy_n(from, hn::Lanes(d), lanes.begin());
    return hn::LoadU(d, lanes.data());
  } else if constexpr (sizeof(T) == 2) {
    const hn::Rebind<HighwayHalf<T>, D> narrow;
    return hn::PromoteTo(d, hn::LoadU(narrow, reinterpret_cast<const HighwayHalf<T>*>(from)));
  } else {
    return hn::LoadU(d, from);
  }
}

template <typename D, typename T>
HWY_INLINE void store_narrow(hn::Vec<D> values, D d, T* to) {
  if constexpr (sizeof(T) == 2) {
    const hn::Rebind<HighwayHalf<T>, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, values), narrow, reinterpret_cast<HighwayHalf<T>*>(to));
  } else {
    hn::StoreU(values, d, to);
  }
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
