#pragma once

#include <memory>

#include "core/portable.h"
#include "winnow/tensor.h"

namespace winnow {

// Host tensors under a byte limit. Large blocks are kept for later runs, since faulting fresh
// pages in costs as much as filling them. Thread-safe, and tensors may outlive it.
class HostPool {
 public:
  // A `limit` of 0 stands for half of the machine's memory.
  explicit HostPool(int64_t limit);
  ~HostPool();
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;

  // Uninitialised, and aligned to 64 bytes. Throws LimitExceeded past the limit.
  Tensor allocate(DType type, Extents extents);

  int64_t used_bytes() const;
  int64_t cached_bytes() const;

  // Frees the blocks that no tensor uses.
  void trim();

 private:
  class Blocks;
  std::shared_ptr<Blocks> blocks_;
};

}  // namespace winnow
