#include "backend/runtime/launcher_cuda.h"

#include <cstring>

namespace winnow {

void* Addresses::of(const DeviceRef& ref) const {
  if (!ref) return nullptr;
  if (const auto [region, offset] = schedule.locations[ref.buffer]; region != Region::kNone)
    return regions[static_cast<int>(region)] + offset + ref.offset;
  const BufferSpec& buffer = schedule.segment.buffers[ref.buffer];
  const bool is_bound = buffer.home == BufferSpec::Home::kBound;
  return (is_bound ? static_cast<std::byte*>(bindings[buffer.binding]) : buffer.memory.get()) +
         ref.offset;
}

Launcher::Launcher(int device, std::shared_ptr<LibraryHandles> library_handles)
    : library_handles_(std::move(library_handles)) {
  check_cuda(
      cudaDeviceGetAttribute(&max_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
      "reading the device's properties");
}

// Always to the card's maximum, since runs on other threads launch the same kernel.
void Launcher::allow_shared_memory(const Launch& launch) {
  if (allowed_.contains(launch.kernel)) return;
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, launch.kernel), launch.name);
  check_cuda(cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  max_shared_bytes_ - static_cast<int>(attributes.sharedSizeBytes)),
             launch.name);
  allowed_.insert(launch.kernel);
}

const cudaKernelNodeParams& Launcher::prepare(const Launch& launch, const Addresses& addresses) {
  if (launch.grid.shared_bytes > 0) allow_shared_memory(launch);
  bytes_ = launch.arguments;
  for (const Launch::Use& use : launch.uses) {
    void* const address = addresses.of(use.ref);
    std::memcpy(bytes_.data() + use.argument_offset, static_cast<const void*>(&address),
                sizeof(address));
  }
  pointers_.clear();
  for (const int32_t offset : launch.argument_offsets) pointers_.push_back(bytes_.data() + offset);
  parameters_.func = const_cast<void*>(launch.kernel);
  parameters_.gridDim = dim3(static_cast<unsigned>(launch.grid.blocks));
  parameters_.blockDim = dim3(launch.grid.threads);
  parameters_.sharedMemBytes = launch.grid.shared_bytes;
  parameters_.kernelParams = pointers_.data();
  return parameters_;
}

void Launcher::launch(const Launch& launch, const Addresses& addresses, cudaStream_t stream) {
  if (!launch.foreign) {
    const cudaKernelNodeParams& kernel = prepare(launch, addresses);
    return check_cuda(cudaLaunchKernel(kernel.func, kernel.gridDim, kernel.blockDim,
                                       kernel.kernelParams, kernel.sharedMemBytes, stream),
                      launch.name);
  }
  pointers_.clear();
  for (const Launch::Use& use : launch.uses) pointers_.push_back(addresses.of(use.ref));
  library_handles_->lend([&](LibraryHandles::Set& handles) {
    const auto handle_for = [&](std::string_view key, std::shared_ptr<void> (*make)()) {
      auto found = handles.find(key);
      if (found == handles.end()) found = handles.emplace(key, make()).first;
      return found->second.get();
    };
    launch.foreign({stream, pointers_, handle_for});
  });
}

}  // namespace winnow
