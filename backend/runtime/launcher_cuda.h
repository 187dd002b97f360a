// Turns launch records into calls of the CUDA runtime.
#pragma once

#include <array>
#include <unordered_set>

#include "allocator/cuda_handles.h"
#include "backend/runtime/library_handles.h"
#include "backend/schedule/schedule.h"

namespace winnow {

// The addresses that one run of a schedule uses.
struct Addresses {
  const Schedule& schedule;
  std::array<std::byte*, static_cast<int>(Region::kNone)> regions;
  std::span<void* const> bindings;

  // Null for an absent operand.
  void* of(const DeviceRef& ref) const;
};

// Keeps what launching needs from one run to the next, so that a warm launch allocates nothing.
class Launcher {
 public:
  Launcher(int device, std::shared_ptr<LibraryHandles> library_handles);

  void launch(const Launch& launch, const Addresses& addresses, cudaStream_t stream);

  void drop_library_handles() { library_handles_ = nullptr; }

  // A kernel's record with its addresses filled in. It lasts until the next call.
  const cudaKernelNodeParams& prepare(const Launch& launch, const Addresses& addresses);

 private:
  void allow_shared_memory(const Launch& launch);

  int max_shared_bytes_ = 0;
  std::unordered_set<const void*> allowed_;  // Kernels that may have all of that.
  std::shared_ptr<LibraryHandles> library_handles_;
  std::vector<std::byte> bytes_;
  std::vector<void*> pointers_;
  cudaKernelNodeParams parameters_{};
};

}  // namespace winnow
