#pragma once

#include <memory>

#include "core/portable.h"
#include "winnow/value.h"

namespace winnow {

// Host tensors under a byte limit. Large blocks are kept for later runs, since faulting fresh
// pages in costs as much as filling them. Thread-safe, and tensors may outlive it.
class HostPool {
 public:
  // A `limit` of 0 stands for half of the memory that the process may use.
  explicit HostPool(int64_t limit);
  ~HostPool();
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;

  // Uninitialised, and aligned to 64 bytes. Throws LimitExceeded past the limit.
  Tensor allocate(DType type, Extents extents);

  // Counts memory from elsewhere, such as pinned staging, until the result is dropped. Throws
  // LimitExceeded past the limit.
  std::shared_ptr<void> charge(int64_t bytes);

  // The same strings, with the `bytes` of their text counted too.
  Tensor charge_text(Tensor strings, int64_t bytes);

  // Stops counting the tensors in `output`, which the caller now owns. Their blocks still return
  // to the pool that they came from.
  static void hand_over(const Value& output);

  int64_t used_bytes() const;
  int64_t cached_bytes() const;

  // Frees the blocks that no tensor uses.
  void trim();

 private:
  class Blocks;
  struct Lease;

  std::shared_ptr<Lease> lease(int64_t bytes);

  std::shared_ptr<Blocks> blocks_;
};

}  // namespace winnow
