// How TopK and NMS deal their work to threads, for their own kernels and for generated ones.
#pragma once

#include <bit>

#include "core/order_key.h"
#include "core/plans/nms.h"
#include "core/plans/topk.h"
#include "cuda_kernels/launch.h"
#include "cuda_kernels/primitives/merge_sort_plan.h"
#include "cuda_kernels/select/select_format.h"

namespace winnow {

inline int32_t index_bits_for(int64_t length) { return std::bit_width(uint64_t(length)); }

template <typename Key>
EntryFormat<Key> entry_format(DType type, bool largest, int64_t length) {
  EntryFormat<Key> format{order_key<Key>(type, largest), dtype_size(type), index_bits_for(length)};
  format.order.flip &= ~Key{0} << 8 * (sizeof(Key) - format.element_bytes);
  return format;
}

// What a generated kernel does besides selecting.
struct SelectionExtras {
  bool computes_input = false;
  bool has_tail = false;
};

struct TopKLayout {
  enum class Regime : uint8_t { kWarps, kBlocks, kSort };

  Regime regime;
  bool transposes = false;  // Whether the input is first copied, so that its rows are dense.

  // The rest is for the regimes of one launch.
  Grid grid{};
  int64_t reads_per_thread = 0;
  int32_t lanes = 0;           // That hold a row, in kWarps.
  uint32_t segments = 1;       // The blocks that share a row, in kBlocks.
  int32_t queue_capacity = 0;  // In entries, in kBlocks.
};

// The regime does not depend on `extras`, and no layout has more segments than one that computes.
TopKLayout topk_layout(const TopKPlan& plan, SelectionExtras extras, const Recorder& recorder);

// The most threads that a TopK block may have, or fewer if only `wanted` have work.
int topk_threads(int64_t wanted, const Recorder& recorder);

// How many blocks share a row, if each takes `tile_length` elements at a time.
int64_t topk_segments(const TopKPlan& plan, int64_t tile_length, const Recorder& recorder);

// For the merge sorts of both ops.
MergeSortLimits merge_sort_limits(const Recorder& recorder);

// Of the regime in which a block takes each list.
struct NmsLayout {
  Grid grid;
  int32_t round;  // How many candidates it selects first.
};

NmsLayout nms_layout(const NmsPlan& plan, const Recorder& recorder);

// The places in a selection's Fusable::others. The last is the ArrivalCounter of a tail.
struct TopKRefs {
  enum Other : uint8_t { kIndices, kFinalists, kArrivals };
};

struct NmsRefs {
  enum Input : uint8_t { kBoxes, kScores, kThreshold };
  enum Other : uint8_t { kSync, kOverflow, kKeptIndices };
};

}  // namespace winnow
