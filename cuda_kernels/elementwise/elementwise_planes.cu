// Combines one matrix with each of several rows, as when a causal mask meets each sample's padding
// mask. A thread keeps a vector of four rows in registers, so each load of the matrix serves four
// stores.
#include "cuda_kernels/elementwise/elementwise_batch.cuh"
#include "cuda_kernels/elementwise/elementwise_broadcasts.h"

namespace winnow::elementwise {
namespace {

// The result is a plane for each row. A block works on kBatch planes, and within them its threads
// form teams as in a Job. Sizes are in vectors.
struct PlanesJob {
  Divisor<uint32_t> row_vectors;
  Divisor<uint32_t> team;
  Divisor<uint32_t> batches;  // Of planes. They vary fastest, so that the matrix stays in L2.
  uint32_t plane_vectors;
  uint32_t planes;
  uint32_t run;
  uint32_t matrix_is_left;
  int32_t signature;
};

template <int kGroup>
__global__ void __launch_bounds__(kThreads, 3)
    map_planes(PlanesJob job, const uint4* __restrict__ matrix, const uint4* __restrict__ rows,
               uint4* __restrict__ result) {
  // Find this thread's vectors of a plane, which lie a team's width apart.
  const uint32_t first_plane = job.batches.remainder(blockIdx.x) * kBatch;
  const uint32_t thread = job.batches.quotient(blockIdx.x) * kThreads + threadIdx.x;
  const uint32_t step = job.team.divisor, team = job.team.quotient(thread);
  const uint32_t start = team * step * job.run + (thread - team * step);
  if (start >= job.plane_vectors) return;
  const uint32_t end = ::min(start + step * job.run, job.plane_vectors);

  // Load its vector of each row. Past the last row, that one stands in.
  const uint32_t column = job.row_vectors.remainder(start);
  Batch held;
#pragma unroll
  for (int i = 0; i < kBatch; ++i)
    held[i] = rows[::min(first_plane + i, job.planes - 1) * job.row_vectors.divisor + column];

  // Combine those with each vector of the matrix, which loads one step ahead.
  uint4 ahead = matrix[start];
#pragma unroll 1
  for (uint32_t at = start; at < end; at += step) {
    Batch left, right, out;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      left[i] = job.matrix_is_left ? ahead : held[i];
      right[i] = job.matrix_is_left ? held[i] : ahead;
    }
    if (at + step < end) ahead = matrix[at + step];
    compute_batch<Group<kGroup>>(job.signature, left, right, out);
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first_plane + i < job.planes) result[(first_plane + i) * job.plane_vectors + at] = out[i];
  }
}

struct PlanesKernel {
  void (*function)(PlanesJob, const uint4*, const uint4*, uint4*) = nullptr;
  int lanes = 0;
};

// Masks are at most 4 bytes wide.
template <int kGroup>
constexpr PlanesKernel kernel_of_group() {
  using G = Group<kGroup>;
  if constexpr (G::kStreams && G::kOutSize <= 4 && G::kASize == G::kOutSize &&
                G::kBSize == G::kOutSize) {
    return {map_planes<kGroup>, G::kLanes};
  } else {
    return {};
  }
}

template <int... kSignatures>
PlanesKernel find_among(int signature, std::integer_sequence<int, kSignatures...>) {
  static constexpr PlanesKernel (*kFinders[])() = {kernel_of_group<kGroups[kSignatures]>...};
  return kFinders[signature]();
}

}  // namespace

bool try_launch_planes(const Job& job, std::span<const BroadcastAxis> merged,
                       const Buffers& buffers, Recorder& recorder) {
  const Axes& axes = job.axes;
  const PlanesKernel kernel = find_among(job.signature, AllSignatures{});
  if (kernel.function == nullptr || axes.rank != 3 || axes.count < 0 || axes.has_divisors == 0 ||
      !merged[0].moves(0) || !merged[0].moves(1) || !are_crossed(merged[1], merged[2]) ||
      std::min({buffers.operands[0].alignment(), buffers.operands[1].alignment(),
                buffers.result.alignment()}) < kVectorBytes)
    return false;
  const int64_t width = merged[0].length.value(), planes = merged[2].length.value();
  const int64_t vectors = axes.count / kernel.lanes, plane_vectors = vectors / planes;
  const int64_t team = team_spanning(width, kernel.lanes, plane_vectors);
  // With shorter runs, the rows would be loaded as often as the matrix is spared.
  const int64_t run = run_length(vectors / kBatch, kLongestRun, recorder);
  if (width % kernel.lanes != 0 || planes < kBatch || run < 2 ||
      plane_vectors < std::max<int64_t>(team, kThreads) * run)
    return false;

  const bool matrix_is_left = merged[1].moves(0);
  const PlanesJob of_planes{.row_vectors = Divisor<uint32_t>(width / kernel.lanes),
                            .team = Divisor<uint32_t>(team),
                            .batches = Divisor<uint32_t>(ceil_div(planes, kBatch)),
                            .plane_vectors = static_cast<uint32_t>(plane_vectors),
                            .planes = static_cast<uint32_t>(planes),
                            .run = static_cast<uint32_t>(run),
                            .matrix_is_left = matrix_is_left,
                            .signature = job.signature};
  const int64_t blocks = ceil_div(ceil_div(plane_vectors, team * run) * team, kThreads);
  recorder.launch("elementwise_planes", kernel.function,
                  {blocks * of_planes.batches.divisor, kThreads}, of_planes,
                  buffers.operands[matrix_is_left ? 0 : 1],
                  buffers.operands[matrix_is_left ? 1 : 0], buffers.result);
  return true;
}

}  // namespace winnow::elementwise
