// Computes several whole vectors of a streaming op at once. Such an op has no parameters, and
// cannot fault.
#pragma once

#include "cuda_kernels/elementwise/elementwise_kernel.cuh"

namespace winnow::elementwise {

inline constexpr int kBatch = 4;

// Not, on all the elements of a word at once.
template <typename T>
__device__ __forceinline__ uint64_t invert(uint64_t word) {
  constexpr uint64_t kOnes = 0x0101010101010101, kLowBits = 0x7f * kOnes;
  if constexpr (!std::is_same_v<T, bool>) return ~word;
  return ~(((word & kLowBits) + kLowBits) | word) >> 7 & kOnes;
}

// Finds the signature among the group's members [kFirst, kEnd), once for a batch.
template <typename G, int kFirst = 0, int kEnd = G::kMembers>
__device__ __forceinline__ void compute_batch(int signature, const Pack (&a)[kBatch],
                                              const Pack (&b)[kBatch], Pack (&out)[kBatch]) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  constexpr int kSignature = G::template kMember<kMiddle>;
  using F = ScalarFunction<kSignature>;
  if constexpr (kEnd - kFirst > 1) {
    signature < kSignature ? compute_batch<G, kFirst, kMiddle>(signature, a, b, out)
                           : compute_batch<G, kMiddle, kEnd>(signature, a, b, out);
  } else {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if constexpr (F::kOp == ScalarOp::kNot) {
        out[i] = {invert<typename F::Out>(a[i].low), invert<typename F::Out>(a[i].high)};
      } else {
        out[i] = compute<kSignature, G::kLanes>({a[i], b[i]}, {}, {});
      }
    }
  }
}

}  // namespace winnow::elementwise
