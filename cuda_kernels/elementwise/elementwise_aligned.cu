// Streaming ops in the usual case, where no vector is ragged or misaligned. Without the code for
// those, a kernel needs far fewer instructions and registers than map_elements.
#include "cuda_kernels/elementwise/elementwise_aligned.h"
#include "cuda_kernels/elementwise/elementwise_batch.cuh"

namespace winnow::elementwise {
namespace {

// One operand's vectors for a thread's batch. Positions count the result's vectors.
template <int kSize, int kLanes>
class Operand {
  using Bits = BitsOf<kSize>;

 public:
  // A fixed operand is read here, once.
  __device__ __forceinline__ Operand(const void* data, Access access, const Axes& axes,
                                     uint32_t first)
      : data_(static_cast<const Bits*>(data)), access_(access) {
    if (access.pattern == Pattern::kDense) return;
    // With the outer positions as quotients, an offset needs no remainders.
    const uint32_t columns = axes.divisors[0].divisor, rows = axes.divisors[1].divisor;
    const auto along = [&](int axis) -> uint32_t { return access.axes >> axis & 1; };
    const uint32_t row = along(0) != 0 ? columns : 1, plane = along(1) != 0 ? row * rows : row;
    row_weight_ = along(1) * row - along(0) * columns;
    plane_weight_ = along(2) * plane - along(1) * row * rows;
    if (access.pattern != Pattern::kFixed) return;
    const Pack fixed = load(offset_of(axes, first));
#pragma unroll
    for (Pack& pack : packs) pack = fixed;
  }

  __device__ __forceinline__ void load_if_dense(const uint32_t (&positions)[kBatch]) {
    if (access_.pattern != Pattern::kDense) return;
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      packs[i] = load_pack<kSize * kLanes>(data_ + uint64_t{positions[i]} * kLanes);
  }

  __device__ __forceinline__ void load_if_located(const Axes& axes,
                                                  const uint32_t (&positions)[kBatch]) {
    if (access_.pattern != Pattern::kLocated) return;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const uint32_t offset = offset_of(axes, positions[i]);
      packs[i] = offset == last_offset_ ? packs[(i + kBatch - 1) % kBatch] : load(offset);
      last_offset_ = offset;
    }
  }

  Pack packs[kBatch];

 private:
  __device__ __forceinline__ uint32_t offset_of(const Axes& axes, uint32_t position) const {
    const uint32_t element = position * kLanes, row = axes.divisors[0].quotient(element);
    return (access_.axes & 1) * element + row * row_weight_ +
           axes.divisors[1].quotient(row) * plane_weight_;
  }

  __device__ __forceinline__ Pack load(uint32_t offset) const {
    return (access_.axes & 1) != 0 ? load_pack<kSize * kLanes>(data_ + offset)
                                   : repeat(data_[offset]);
  }

  const Bits* data_;
  Access access_;
  uint32_t row_weight_ = 0;
  uint32_t plane_weight_ = 0;
  uint32_t last_offset_ = ~0u;
};

// An operand that the op does not have.
template <int kLanes>
struct Operand<0, kLanes> {
  __device__ Operand(const void*, Access, const Axes&, uint32_t) {}
  __device__ void load_if_dense(const uint32_t (&)[kBatch]) {}
  __device__ void load_if_located(const Axes&, const uint32_t (&)[kBatch]) {}

  Pack packs[kBatch];
};

template <int kGroup>
__global__ void __launch_bounds__(kThreads, 3)
    map_aligned(const __grid_constant__ Job job, Run, const void* __restrict__ a,
                const void* __restrict__ b, const void*, void* __restrict__ result) {
  using G = Group<kGroup>;
  // Find this thread's vectors, which lie a team's width apart.
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x, team = job.team.quotient(thread);
  const uint32_t step = job.team.divisor, vectors = uint32_t(job.axes.count) / G::kLanes;
  const uint64_t team_span = uint64_t{step} * uint32_t(job.vectors_per_thread);
  const uint64_t start = team * team_span + (thread - team * step);
  if (start >= vectors) return;
  const uint32_t end = ::min((team + 1) * team_span, uint64_t{vectors});

  Operand<G::kASize, G::kLanes> left(a, job.operands[0], job.axes, start);
  Operand<G::kBSize, G::kLanes> right(b, job.operands[1], job.axes, start);
#pragma unroll 1
  for (uint32_t first = start; first < end; first += kBatch * step) {
    // Load a batch. Past the end, its first vector stands in.
    uint32_t positions[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      positions[i] = first + i * step < end ? first + i * step : first;
    left.load_if_dense(positions);
    right.load_if_dense(positions);
    left.load_if_located(job.axes, positions);
    right.load_if_located(job.axes, positions);

    // Compute it, and store it.
    Pack out[kBatch];
    compute_batch<G>(job.signature, left.packs, right.packs, out);
    constexpr int kOutBytes = G::kOutSize * G::kLanes;
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first + i * step < end)
        store_pack<kOutBytes>(static_cast<char*>(result) + uint64_t{positions[i]} * kOutBytes,
                              out[i]);
  }
}

template <int kGroup>
Kernel kernel_if_streaming() {
  if constexpr (Group<kGroup>::kStreams) {
    return {map_aligned<kGroup>, Group<kGroup>::kLanes, kBatch};
  } else {
    return {};
  }
}

template <int... kSignatures>
Kernel find_among(int signature, std::integer_sequence<int, kSignatures...>) {
  static constexpr Kernel (*kFinders[])() = {kernel_if_streaming<kGroups[kSignatures]>...};
  return kFinders[signature]();
}

}  // namespace

Kernel aligned_kernel(int signature) { return find_among(signature, AllSignatures{}); }

}  // namespace winnow::elementwise
