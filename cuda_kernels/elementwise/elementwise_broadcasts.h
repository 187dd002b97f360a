// How threads share a result so that broadcast operands stay in registers, and the two kernels for
// results in which both operands repeat.
#pragma once

#include <algorithm>
#include <numeric>

#include "cuda_kernels/elementwise/elementwise_job.h"

namespace winnow::elementwise {

// Rereading a broadcast operand then adds under a tenth to a thread's bytes.
inline constexpr int64_t kLongestRun = 16;

// A row that repeats fewer times is not worth a team of its own width.
inline constexpr int64_t kFewestRows = 4;

// The fewest threads, from a warp up, whose vectors together span whole periods.
inline int64_t team_spanning(int64_t period, int lanes, int64_t vectors) {
  const int64_t least = period / std::gcd<int64_t>(period, lanes);
  // Whole warps keep every access aligned to sectors.
  const int64_t warps = std::lcm<int64_t>(least, kWarpSize);
  return warps * kLongestRun <= vectors ? warps : round_up(kWarpSize, least);
}

// How many vectors a thread takes. A small result is spread over many threads, for latency's sake.
inline int64_t run_length(int64_t vectors, int64_t longest, const Recorder& recorder) {
  const int64_t threads = std::max<int64_t>(recorder.tuning("elementwise_min_threads"), 1);
  return std::clamp<int64_t>(vectors / threads, 1, longest);
}

// Whether one operand of two runs along each axis, and not the same one.
inline bool are_crossed(const BroadcastAxis& inner, const BroadcastAxis& outer) {
  return inner.moves(0) != inner.moves(1) && outer.moves(0) == inner.moves(1) &&
         outer.moves(1) == inner.moves(0);
}

struct Buffers {
  DeviceRef operands[kMaxOperands];
  DeviceRef result;
};

// Each of these records its launch, or else gives false. It needs the job's axes and signature.

// A comparison of a row with a column, in types of 4 bytes or more.
bool try_launch_outer(const Job& job, std::span<const BroadcastAxis> merged, const Buffers& buffers,
                      Recorder& recorder);

// A streaming op on one matrix and several rows, which gives a matrix for each row.
bool try_launch_planes(const Job& job, std::span<const BroadcastAxis> merged,
                       const Buffers& buffers, Recorder& recorder);

}  // namespace winnow::elementwise
