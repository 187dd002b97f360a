#include "cuda_kernels/nn/quantize.h"

#include <algorithm>

#include "core/dispatch.h"
#include "cuda_kernels/nn/any_real.cuh"
#include "cuda_kernels/primitives/warp.cuh"

namespace winnow {
namespace {

constexpr int kThreads = 512;

// The type of codes, as a kernel needs it.
struct CodeType {
  int bytes;
  float least = 0;
  float most = 0;

  explicit CodeType(DType type) : bytes(dtype_size(type)) {
    const bool is_signed =
        is_one_of(SignedTypes{}, type) || type == DType::kInt4 || type == DType::kInt2;
    const auto levels = static_cast<float>(int64_t{1} << dtype_bits(type));
    least = is_signed ? -levels / 2 : 0;
    most = least + levels - 1;
  }

  __device__ float load(const void* codes, int64_t at) const {
    if (codes == nullptr) return 0;
    if (bytes == 4) return float(static_cast<const int32_t*>(codes)[at]);
    const int bits = bytes == 2 ? static_cast<const uint16_t*>(codes)[at]
                                : static_cast<const uint8_t*>(codes)[at];
    return float(bits > most ? bits - (1 << 8 * bytes) : bits);
  }

  __device__ void store(float code, void* codes, int64_t at) const {
    if (bytes == 2) static_cast<uint16_t*>(codes)[at] = int(code);
    if (bytes == 1) static_cast<uint8_t*>(codes)[at] = int(code);
  }
};

struct Job {
  QuantizePlan plan;
  Dim count;
  CodeType codes;
  DType real_type;
  DType scale_type;
};

__device__ int64_t first_element() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ int64_t element_stride() { return int64_t{gridDim.x} * kThreads; }

__global__ void __launch_bounds__(kThreads)
    quantize(Run run, Job job, const void* __restrict__ x, const void* __restrict__ scales,
             const void* __restrict__ zeros, void* __restrict__ y) {
  for (int64_t at = first_element(), count = run.size(job.count); at < count;
       at += element_stride()) {
    const int64_t own = job.plan.parameter_of(at);
    float ratio = load_real(x, job.real_type, at) / load_real(scales, job.scale_type, own);
    if (job.real_type == DType::kFloat16) ratio = Half(ratio);
    if (job.real_type == DType::kBFloat16) ratio = BFloat16(ratio);
    job.codes.store(
        quantized_code(ratio, job.codes.load(zeros, own), job.codes.least, job.codes.most), y, at);
  }
}

__global__ void __launch_bounds__(kThreads)
    dequantize(Run run, Job job, const void* __restrict__ x, const void* __restrict__ scales,
               const void* __restrict__ zeros, void* __restrict__ y) {
  for (int64_t at = first_element(), count = run.size(job.count); at < count;
       at += element_stride()) {
    const int64_t own = job.plan.parameter_of(at);
    const float centred = job.codes.load(x, at) - job.codes.load(zeros, own);
    store_real(centred * load_real(scales, job.scale_type, own), y, job.real_type, at);
  }
}

__device__ Interval warp_interval(Interval own) {
  for (int apart = 1; apart < kLanes; apart *= 2)
    own.cover(
        {__shfl_xor_sync(kAllLanes, own.low, apart), __shfl_xor_sync(kAllLanes, own.high, apart)});
  return own;
}

// Every thread gets the interval of what the block's threads read of `x`.
__device__ Interval block_interval(const float* x, int64_t first, int64_t count, int64_t stride) {
  constexpr int kWarps = kThreads / kLanes;
  __shared__ float2 of_warps[kWarps];
  Interval own;
#pragma unroll 4
  for (int64_t at = first; at < count; at += stride) own.cover({x[at], x[at]});
  own = warp_interval(own);
  if (lane_id() == 0) of_warps[threadIdx.x / kLanes] = {own.low, own.high};
  __syncthreads();
  const float2 other = of_warps[lane_id() % kWarps];
  return warp_interval({other.x, other.y});
}

// Writes the two ends of each block's interval.
__global__ void __launch_bounds__(kThreads)
    find_intervals(Run run, Dim count, const float* __restrict__ x, float2* __restrict__ ends) {
  const Interval own = block_interval(x, first_element(), run.size(count), element_stride());
  if (threadIdx.x == 0) ends[blockIdx.x] = {own.low, own.high};
}

// Each block finds the interval of `witnesses`, which has that of `x`, and quantises its share.
__global__ void __launch_bounds__(kThreads)
    fit_and_quantize(Run run, Dim count, Dim witness_count, const float* witnesses, const float* x,
                     uint8_t* __restrict__ y, float* __restrict__ scale,
                     uint8_t* __restrict__ zero_point) {
  const Quantization fit =
      block_interval(witnesses, threadIdx.x, run.size(witness_count), kThreads).fit_to_uint8();
  if (first_element() == 0) {
    *scale = fit.scale;
    *zero_point = fit.zero_point;
  }
  const int64_t end = run.size(count);
#pragma unroll 4
  for (int64_t at = first_element(); at < end; at += element_stride())
    y[at] = uint8_t(quantized_code(x[at] / fit.scale, fit.zero_point, 0, UINT8_MAX));
}

// At least one block, and no more than the card holds at once.
Grid grid_for(int64_t count, int per_thread, const Recorder& recorder) {
  constexpr int kBlocksPerMultiprocessor = 4;
  return {std::clamp<int64_t>(ceil_div(count, int64_t{kThreads} * per_thread), 1,
                              recorder.device().multiprocessors * kBlocksPerMultiprocessor),
          kThreads};
}

}  // namespace

void launch_quantize(const QuantizePlan& plan, const DeviceTensor& x, const DeviceTensor& scale,
                     DeviceRef zero_point, const DeviceTensor& y, Recorder& recorder) {
  recorder.launch("quantize", quantize, grid_for(capacity(x.shape), 1, recorder), recorder.run(),
                  Job{plan, product(x.shape), CodeType(y.type), x.type, scale.type}, x.data,
                  scale.data, zero_point, y.data);
}

void launch_dequantize(const QuantizePlan& plan, const DeviceTensor& x, const DeviceTensor& scale,
                       DeviceRef zero_point, const DeviceTensor& y, Recorder& recorder) {
  recorder.launch("dequantize", dequantize, grid_for(capacity(x.shape), 1, recorder),
                  recorder.run(), Job{plan, product(x.shape), CodeType(x.type), y.type, scale.type},
                  x.data, scale.data, zero_point, y.data);
}

void launch_dynamic_quantize(Dim count, DeviceRef x, DeviceRef y, DeviceRef scale,
                             DeviceRef zero_point, Recorder& recorder) {
  constexpr int kPerThread = 4;
  const Grid grid = grid_for(count.capacity(), kPerThread, recorder);
  DeviceRef witnesses = x;
  Dim witness_count = count;
  if (count.capacity() > recorder.tuning("quantized_max_rescanned")) {
    witnesses = recorder.scratch(grid.blocks * sizeof(float2));
    witness_count = 2 * grid.blocks;
    recorder.launch("dynamic_quantize_intervals", find_intervals, grid, recorder.run(), count, x,
                    witnesses);
  }
  recorder.launch("dynamic_quantize", fit_and_quantize, grid, recorder.run(), count, witness_count,
                  witnesses, x, y, scale, zero_point);
}

}  // namespace winnow
