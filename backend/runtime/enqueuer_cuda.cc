#include "backend/runtime/enqueuer_cuda.h"

#include <cstring>

#include "backend/executor/program.h"
#include "backend/runtime/gpu.h"

namespace winnow {
namespace {

// Static and dynamic together, unless a kernel has opted in to more.
constexpr int kDefaultSharedBytes = 48 << 10;

// Always to the card's maximum, since runs on other threads launch the same kernel.
void allow_shared_memory(const Launch& launch, int max_shared_bytes) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, launch.kernel), launch.name);
  const int static_bytes = static_cast<int>(attributes.sharedSizeBytes);
  if (static_bytes + launch.grid.shared_bytes <= kDefaultSharedBytes) return;
  check_cuda(cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  max_shared_bytes - static_bytes),
             launch.name);
}

}  // namespace

void* Addresses::of(const DeviceRef& ref) const {
  const BufferSpec& buffer = schedule.segment.buffers[ref.buffer];
  switch (buffer.home) {
    case BufferSpec::Home::kArena:
      return arena + schedule.arena_offsets[ref.buffer] + ref.offset;
    case BufferSpec::Home::kPinned:
      return staging + schedule.staging_offsets[ref.buffer] + ref.offset;
    case BufferSpec::Home::kOwn:
      return buffer.memory.get() + ref.offset;
    case BufferSpec::Home::kCaller:
      break;
  }
  return static_cast<std::byte*>(bindings[buffer.binding]) + ref.offset;
}

KernelCall::KernelCall(const Launch& launch, const Addresses& addresses)
    : bytes_(launch.arguments) {
  for (const Launch::Use& use : launch.uses) {
    void* const address = addresses.of(use.ref);
    std::memcpy(bytes_.data() + use.argument_offset, static_cast<const void*>(&address),
                sizeof(address));
  }
  for (const int32_t offset : launch.argument_offsets) arguments_.push_back(bytes_.data() + offset);
  parameters_.func = const_cast<void*>(launch.kernel);
  parameters_.gridDim = dim3(static_cast<unsigned>(launch.grid.blocks));
  parameters_.blockDim = dim3(launch.grid.threads);
  parameters_.sharedMemBytes = launch.grid.shared_bytes;
  parameters_.kernelParams = arguments_.data();
}

void Enqueuer::enqueue_all(const std::function<void(const Launch&)>& after_launch,
                           QueueObserver* observer) const {
  const Schedule& schedule = addresses.schedule;
  enqueue(schedule.uploads, cudaMemcpyHostToDevice);
  if (observer != nullptr) observer->uploaded(stream);
  for (const Task& task : schedule.segment.tasks) {
    const ProfileRange range(
        task.steps.empty() ? "winnow" : schedule.segment.steps[task.steps[0]]->node->name.c_str());
    for (const Launch& launch : task.launches) {
      enqueue(launch);
      if (after_launch) after_launch(launch);
      if (observer != nullptr) observer->launched(stream, task, launch);
    }
  }
  enqueue(schedule.downloads, cudaMemcpyDeviceToHost);
}

void Enqueuer::enqueue(const Launch& launch) const {
  const auto address = [&](int use) { return addresses.of(launch.uses[use].ref); };
  switch (launch.kind) {
    case Launch::Kind::kKernel: {
      if (launch.grid.shared_bytes > 0) allow_shared_memory(launch, max_shared_bytes);
      const KernelCall call(launch, addresses);
      const cudaKernelNodeParams& kernel = call.parameters();
      return check_cuda(cudaLaunchKernel(kernel.func, kernel.gridDim, kernel.blockDim,
                                         kernel.kernelParams, kernel.sharedMemBytes, stream),
                        launch.name);
    }
    case Launch::Kind::kFill:
      return check_cuda(cudaMemsetAsync(address(0), launch.fill_value, launch.bytes, stream),
                        "filling a buffer");
    case Launch::Kind::kCopy:
      return check_cuda(
          cudaMemcpyAsync(address(1), address(0), launch.bytes, cudaMemcpyDeviceToDevice, stream),
          "copying a buffer");
    case Launch::Kind::kForeign: {
      std::vector<void*> buffers;
      for (const Launch::Use& use : launch.uses)
        buffers.push_back(use.ref ? addresses.of(use.ref) : nullptr);
      return launch.foreign({stream, buffers, handles});
    }
  }
}

void Enqueuer::enqueue(std::span<const Transfer> transfers, cudaMemcpyKind direction) const {
  const bool upload = direction == cudaMemcpyHostToDevice;
  for (const Transfer& transfer : transfers) {
    void* host = addresses.staging + transfer.staging_offset;
    void* device = addresses.of(transfer.device);
    check_cuda(cudaMemcpyAsync(upload ? device : host, upload ? host : device, transfer.bytes,
                               direction, stream),
               upload ? "uploading" : "downloading");
  }
}

}  // namespace winnow
