// The columns that a product takes at once. Highway includes this once for each target.
#if defined(WINNOW_PANEL_STRIP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_PANEL_STRIP_INL_H
#undef WINNOW_PANEL_STRIP_INL_H
#else
#define WINNOW_PANEL_STRIP_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "core/plans/panels.h"
#include "cpu_kernels/tuned/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using IntTag = hn::CappedTag<int32_t, kPanelColumns>;
using RealTag = hn::Rebind<float, IntTag>;
using Ints = hn::Vec<IntTag>;
using Reals = hn::Vec<RealTag>;

inline constexpr int kLanes = hn::MaxLanes(IntTag());
inline constexpr int kStripVectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr int kStripColumns = kStripVectors * kLanes;

// Where each vector of a strip has its cells. One past the last panel repeats an earlier one.
template <typename Cell>
class StripCells {
 public:
  HWY_INLINE StripCells(const Cell* matrix, int64_t first_column, int64_t columns, int64_t steps)
      : lead_(std::max(kStripColumns, kPanelColumns) * steps * int64_t{sizeof(Cell)}) {
    const int64_t last = round_up(columns, kPanelColumns) - kLanes;
    HWY_UNROLL(4)
    for (int v = 0; v < kStripVectors; ++v)
      starts_[v] = matrix + cell_index(std::min(first_column + v * kLanes, last), 0, steps);
  }

  HWY_INLINE const Cell* at(int vector, int64_t step) const {
    return starts_[vector] + step * kPanelColumns;
  }

  // Panels are too short for the hardware to follow, so this asks for the next strip's cell too.
  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> load_ahead(Tag d, int vector, int64_t step) const {
    if (vector * kLanes % kPanelColumns == 0) prefetch(at(vector, step), lead_);
    return hn::LoadU(d, at(vector, step));
  }

 private:
  const Cell* starts_[kStripVectors];
  int64_t lead_;
};

HWY_INLINE Ints repeated_word(const uint8_t* bytes) {
  int32_t word = 0;
  std::memcpy(&word, bytes, kWordBytes);
  return hn::Set(IntTag(), word);
}

// Adds to each lane the four products of its unsigned and signed bytes.
HWY_INLINE Ints add_byte_products(Ints unsigned_bytes, Ints signed_bytes, Ints sums) {
  return hn::SumOfMulQuadAccumulate(
      IntTag(), hn::BitCast(hn::Repartition<uint8_t, IntTag>(), unsigned_bytes),
      hn::BitCast(hn::Repartition<int8_t, IntTag>(), signed_bytes), sums);
}

// Without VNNI, x86 is faster at sums of two such products, which saturate at 16 bits.
inline constexpr bool kPrefersPairs = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;
using PairTag = hn::Repartition<int16_t, IntTag>;

HWY_INLINE hn::Vec<PairTag> pair_sums(Ints unsigned_bytes, Ints signed_bytes) {
  return hn::SatWidenMulPairwiseAdd(PairTag(),
                                    hn::BitCast(hn::Repartition<uint8_t, IntTag>(), unsigned_bytes),
                                    hn::BitCast(hn::Repartition<int8_t, IntTag>(), signed_bytes));
}

HWY_INLINE Ints add_pairs(hn::Vec<PairTag> pairs, Ints sums) {
  return hn::Add(sums, hn::WidenMulPairwiseAdd(IntTag(), pairs, hn::Set(PairTag(), 1)));
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
