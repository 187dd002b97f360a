// Divides a launch into phases, each with blocks of its own, which start once all those of the
// phase before have finished. Blocks take their phases in the order of their tickets, so unlike a
// grid-wide barrier this does not need them all to be resident.
#pragma once

#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"

namespace winnow {

// It lives in zeroed scratch. The last arrival of the last phase clears it, or else a later kernel.
// The whole block makes each call. There are fewer than Flag::kLastStage phases.
class PhaseBarrier {
 public:
  enum class Turn : uint8_t { kOpen, kOpenAsLast, kCancelled };

  // Waits for the earlier phases, and then sees all that they wrote.
  __device__ Turn enter(uint32_t phase) const {
    if (phase == 0) return Turn::kOpen;
    __shared__ Flag::Message seen;
    if (threadIdx.x == 0) seen = opened_.acquire(phase);
    __syncthreads();
    if (seen.value() != phase) return Turn::kCancelled;
    return seen.stage() == Flag::kLastStage ? Turn::kOpenAsLast : Turn::kOpen;
  }

  // True in the last of a phase's `blocks` blocks, which must then call one of the next four.
  __device__ bool is_last_to_arrive(uint32_t blocks) { return arrivals_.block_is_last(blocks); }

  __device__ void open(uint32_t phase) { publish(phase, phase); }

  // Opens `phase`, and cancels those after it.
  __device__ void open_as_last(uint32_t phase) { publish(phase, Flag::kLastStage); }

  // Cancels every phase that has not been opened.
  __device__ void cancel() { open_as_last(0); }

  __device__ void clear() {
    if (threadIdx.x == 0) opened_ = {};
  }

 private:
  __device__ void publish(uint32_t phase, uint32_t stage) {
    __syncthreads();
    if (threadIdx.x == 0) opened_.release(phase, stage);
  }

  Flag opened_;  // Its value is the latest phase to have been opened.
  ArrivalCounter arrivals_;
};

}  // namespace winnow
