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
    uint32_t offsets[1];
    find_offsets<1>(axes, {first}, offsets);
    const uint4 fixed = is_along_rows() ? load_vector(offsets[0]) : load_repeated(offsets[0]);
#pragma unroll
    for (uint4& vector : vectors) vector = fixed;
  }

  __device__ __forceinline__ void load_if_dense(const uint32_t (&positions)[kBatch]) {
    if (access_.pattern != Pattern::kDense) return;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) vectors[i] = load_vector(positions[i] * kLanes);
  }

  // A vector at the same offset as the one before is not loaded again.
  __device__ __forceinline__ void load_if_located(const Axes& axes,
                                                  const uint32_t (&positions)[kBatch]) {
    if (access_.pattern != Pattern::kLocated) return;
    uint32_t offsets[kBatch];
    find_offsets(axes, positions, offsets);
    const auto load_each = [&](auto load) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        vectors[i] =
            offsets[i] == last_offset_ ? vectors[(i + kBatch - 1) % kBatch] : load(offsets[i]);
        last_offset_ = offsets[i];
      }
    };
    if (is_along_rows()) return load_each([&](uint32_t offset) { return load_vector(offset); });
    load_each([&](uint32_t offset) { return load_repeated(offset); });
  }

  Batch vectors = {};

 private:
  __device__ __forceinline__ bool is_along_rows() const { return (access_.axes & 1) != 0; }

  template <int N>
  __device__ __forceinline__ void find_offsets(const Axes& axes, const uint32_t (&positions)[N],
                                               uint32_t (&offsets)[N]) const {
    uint32_t rows[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const uint32_t element = positions[i] * kLanes;
      rows[i] = axes.divisors[0].quotient(element);
      offsets[i] = (access_.axes & 1) * element + rows[i] * row_weight_;
    }
    if (axes.rank < kMaxAlignedAxes) return;
#pragma unroll
    for (int i = 0; i < N; ++i) offsets[i] += axes.divisors[1].quotient(rows[i]) * plane_weight_;
  }

  __device__ __forceinline__ uint4 load_vector(uint32_t offset) const {
    if constexpr (kSize * kLanes == kVectorBytes) {
      return *reinterpret_cast<const uint4*>(data_ + offset);
    } else {
      return as_words(load_pack<kSize * kLanes>(data_ + offset));
    }
  }

  __device__ __forceinline__ uint4 load_repeated(uint32_t offset) const {
    return as_words(repeat(data_[offset]));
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

  Batch vectors = {};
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
    Batch out;
    compute_batch<G>(job.signature, left.vectors, right.vectors, out);
    constexpr int kOutBytes = G::kOutSize * G::kLanes;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * step >= end) break;
      if constexpr (kOutBytes == kVectorBytes) {
        static_cast<uint4*>(result)[positions[i]] = out[i];
      } else {
        store_pack<kOutBytes>(static_cast<BitsOf<kOutBytes>*>(result) + positions[i],
                              as_pack(out[i]));
      }
    }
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
