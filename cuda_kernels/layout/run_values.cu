#include <algorithm>

#include "cuda_kernels/layout/run_values.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 8;

__global__ void write_sizes(Run run, const Dim* sizes, int count, int element_bytes, uint8_t* out) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int64_t value = run.size(sizes[i]);
    for (int byte = 0; byte < element_bytes; ++byte)
      out[i * element_bytes + byte] = static_cast<uint8_t>(value >> 8 * byte);
  }
}

template <typename Word>
__global__ void copy_prefix(Run run, Dim size, const uint8_t* from, uint8_t* to) {
  if (run.state->fault_rank != 0) return;
  const int64_t bytes = run.size(size);
  const int64_t words = bytes / sizeof(Word);
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t i = thread; i < words; i += int64_t{gridDim.x} * blockDim.x)
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
  const int64_t tail = words * sizeof(Word) + thread;
  if (tail < bytes) to[tail] = from[tail];
}

__global__ void set_fault_aside(RunState* state) {
  if (state->fault_rank == 0) return;
  RunReport& report = *state->report;
  const FaultRecord& fault = report.fault;
  store_for_host(&report.earlier_fault, {load_relaxed(&fault.rank), load_relaxed(&fault.kind),
                                         load_relaxed(&fault.value), load_relaxed(&fault.bound)});
  store_relaxed_system(&report.fault.rank, state->fault_rank = 0);
  // The host may be polling the number.
  store_release_system(&report.earlier_faults, load_relaxed(&report.earlier_faults) + 1);
}

}  // namespace

Launch fault_reset_launch(DeviceRef run_state) {
  Launch launch{.name = "set_fault_aside",
                .kernel = reinterpret_cast<const void*>(set_fault_aside),
                .grid = {1, 1}};
  launch.add_pointer(run_state, true);
  return launch;
}

void launch_write_sizes(const Shape& sizes, int element_bytes, DeviceRef out, Recorder& recorder) {
  const DeviceRef table = recorder.constant(sizes.data(), std::ssize(sizes) * sizeof(Dim));
  recorder.launch("write_sizes", write_sizes, {1, kWarpSize}, recorder.run(), table,
                  static_cast<int>(sizes.size()), element_bytes, out);
}

void launch_copy_prefix(const Dim& bytes, DeviceRef from, DeviceRef to, Recorder& recorder) {
  const int alignment = std::min(from.alignment(), to.alignment());
  const auto kernel = alignment == kVectorBytes ? copy_prefix<uint4>
                      : alignment >= 4          ? copy_prefix<uint32_t>
                                                : copy_prefix<uint8_t>;
  const int64_t blocks =
      std::min<int64_t>(ceil_div(bytes.capacity(), kThreads * kVectorBytes),
                        recorder.device().multiprocessors * kBlocksPerMultiprocessor);
  recorder.launch("copy_prefix", kernel, {blocks, kThreads}, recorder.run(), bytes, from, to);
}

}  // namespace winnow
