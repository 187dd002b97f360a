// Turns launch records into calls of the CUDA runtime.
#pragma once

#include "allocator/cuda_handles.h"
#include "backend/runtime/queue_observer.h"
#include "backend/schedule/schedule.h"

namespace winnow {

// The addresses that one run of a schedule uses.
struct Addresses {
  const Schedule& schedule;
  std::byte* arena;
  std::byte* staging;
  std::span<void* const> bindings;

  void* of(const DeviceRef& ref) const;
};

// A kernel's launch record with its addresses filled in.
class KernelCall {
 public:
  KernelCall(const Launch& launch, const Addresses& addresses);
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  const cudaKernelNodeParams& parameters() const { return parameters_; }

 private:
  std::vector<std::byte> bytes_;
  std::vector<void*> arguments_;
  cudaKernelNodeParams parameters_{};
};

struct Enqueuer {
  cudaStream_t stream;
  Addresses addresses;
  int max_shared_bytes;
  ForeignCall::Handles handles;

  // Uploads, launches and downloads. `after_launch` is called once each launch is on the stream.
  void enqueue_all(const std::function<void(const Launch&)>& after_launch,
                   QueueObserver* observer = nullptr) const;

  void enqueue(const Launch& launch) const;
  void enqueue(std::span<const Transfer> transfers, cudaMemcpyKind direction) const;
};

}  // namespace winnow
