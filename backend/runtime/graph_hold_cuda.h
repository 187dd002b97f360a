#pragma once

#include <atomic>
#include <mutex>

#include "allocator/cuda_handles.h"

namespace winnow {

// A CUDA user object in a graph that the caller captures. CUDA releases it once that graph, its
// copies and its launches are all gone.
class GraphHold {
 public:
  static std::shared_ptr<GraphHold> attach_to(cudaStream_t capturing);

  bool released() const { return released_; }

  // Keeps `owner` until the release.
  void keep(std::shared_ptr<void> owner);

 private:
  static void release(void* hold);

  std::mutex mutex_;
  std::atomic<bool> released_ = false;
  std::shared_ptr<void> kept_;
};

}  // namespace winnow
