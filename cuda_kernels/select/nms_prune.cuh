// Pruning by position decides most of a long list's candidates before they are sorted.
#pragma once

#include "cuda_kernels/primitives/phase_barrier.cuh"
#include "cuda_kernels/select/nms.h"
#include "cuda_kernels/select/nms_lists.cuh"

namespace winnow::nms {

// A candidate that is not known to be suppressed, as an Entry that orders as the candidate's does.
struct Survivor {
  Entry entry;

  __device__ static Survivor of(uint32_t key, uint32_t box_index, bool is_surely_kept) {
    return {make_entry(key, box_index << 1 | is_surely_kept)};
  }

  __device__ uint32_t box_index() const { return uint32_t(entry) >> 1; }
  __device__ bool is_surely_kept() const { return (entry & 1) != 0; }
  __device__ Survivor undecided() const { return {entry & ~Entry{1}}; }
};

// One for each list, in zeroed scratch. The kernel that takes the survivors clears it.
struct Pruning {
  // Raised by the pruning's blocks, for the next kernel to read.
  struct alignas(uint4) Counts {
    uint32_t survivors;
    uint32_t undecided;  // Those of them that are not surely kept.
    uint32_t failures;   // The blocks that could not bin their boxes.
    uint32_t copies;     // The places for copies of boxes that those blocks have asked for.

    // If not, the survivors mean nothing, and every candidate is still to be decided.
    __device__ bool has_succeeded() const { return survivors > 0 && failures == 0; }
  };

  Counts counts;
  PhaseBarrier phases;
};

struct PruningOutputs {
  DeviceRef prunings;
  DeviceRef survivors;  // [lists, pitch], in no order.
  int64_t pitch;
};

// One launch, or none for lists that it would not pay for or cannot take.
void launch_pruning(const Problem& problem, const NmsBuffers& buffers,
                    const PruningOutputs& outputs, Recorder& recorder);

}  // namespace winnow::nms
