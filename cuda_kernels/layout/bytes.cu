#include "cuda_kernels/layout/bytes.h"
#include "cuda_kernels/primitives/funnel_shift.cuh"
#include "cuda_kernels/primitives/packed_rows.cuh"

namespace winnow::layout {
namespace {

constexpr int kVectors = kVectorsPerThread<uint4>;
constexpr int kTileVectors = kThreads * kVectors;

__device__ unsigned misalignment(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes;
}

// The bytes at `to`, cut into a head, aligned vectors and a tail. Where there are any vectors, the
// head and the tail each have at least `margin` bytes.
struct Body {
  int64_t bytes;
  int64_t head;
  int64_t vectors;

  __device__ Body(const uint8_t* to, int64_t size, int margin)
      : bytes(size),
        head(::min(size, int64_t{margin + (kVectorBytes - misalignment(to)) % kVectorBytes})),
        vectors(::max(size - head - margin, int64_t{0}) / kVectorBytes) {}

  // Writes `byte_at(offset)` in the head and the tail, and `vector_at(index)` between them.
  template <typename ByteAt, typename VectorAt>
  __device__ void write(uint8_t* to, const ByteAt& byte_at, const VectorAt& vector_at) const {
    auto* const aligned = reinterpret_cast<uint4*>(to + head);
    for (int64_t first = int64_t{blockIdx.x} * kTileVectors + threadIdx.x; first < vectors;
         first += int64_t{gridDim.x} * kTileVectors) {
      const int left = ::min(vectors - first, int64_t{kTileVectors});
      uint4 values[kVectors];
#pragma unroll
      for (int i = 0; i < kVectors; ++i)
        if (i * kThreads < left) values[i] = vector_at(first + i * kThreads);
#pragma unroll
      for (int i = 0; i < kVectors; ++i)
        if (i * kThreads < left) aligned[first + i * kThreads] = values[i];
    }
    if (blockIdx.x > 0) return;
    const int64_t edge = threadIdx.x + (threadIdx.x < head ? 0 : vectors * kVectorBytes);
    if (edge < bytes) to[edge] = byte_at(edge);
  }
};

__global__ void __launch_bounds__(kThreads)
    fill_bytes(Run run, Dim bytes, uint8_t value, uint8_t* to) {
  const uint32_t word = value * 0x01010101u;
  Body(to, run.size(bytes), 0)
      .write(
          to, [&](int64_t) { return value; },
          [&](int64_t) { return uint4{word, word, word, word}; });
}

__global__ void __launch_bounds__(kThreads)
    copy_bytes(Run run, Dim bytes, const uint8_t* __restrict__ from, uint8_t* __restrict__ to) {
  // A source that is aligned otherwise is read as the two aligned vectors under each of the
  // result's. The margin keeps those inside it.
  const unsigned shift = (misalignment(from) - misalignment(to)) % kVectorBytes;
  const Body body(to, run.size(bytes), shift == 0 ? 0 : kVectorBytes);
  const auto* const aligned = reinterpret_cast<const uint4*>(from + body.head - shift);
  const auto byte_at = [&](int64_t at) { return __ldg(from + at); };
  if (shift == 0) return body.write(to, byte_at, [&](int64_t at) { return __ldg(aligned + at); });
  body.write(to, byte_at, [&](int64_t at) {
    return funnel_shift(__ldg(aligned + at), __ldg(aligned + at + 1), shift);
  });
}

}  // namespace
}  // namespace winnow::layout

void winnow::launch_fill(DeviceRef to, uint8_t value, const Dim& bytes, Recorder& recorder) {
  const Grid grid =
      layout::grid_of_units<uint4>(ceil_div(bytes.capacity(), kVectorBytes), recorder);
  recorder.launch("fill", layout::fill_bytes, grid, recorder.run(), bytes, value, to);
}

void winnow::launch_copy(DeviceRef to, DeviceRef from, const Dim& bytes, Recorder& recorder) {
  const Grid grid =
      layout::grid_of_units<uint4>(ceil_div(bytes.capacity(), kVectorBytes), recorder);
  recorder.launch("copy", layout::copy_bytes, grid, recorder.run(), bytes, from, to);
}
