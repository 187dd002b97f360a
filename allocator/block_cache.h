#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "allocator/device_pool.h"

namespace winnow {

// Keeps one stream's device blocks for reuse, so that a warm run allocates nothing. On one stream
// a block may be handed out again as soon as its holder lets go. Not thread-safe.
class BlockCache {
 public:
  explicit BlockCache(std::function<DeviceMemory(int64_t bytes)> allocate)
      : allocate_(std::move(allocate)) {}

  DeviceMemory take(int64_t bytes);

  // Frees the blocks that nothing holds.
  void trim();

 private:
  struct Block {
    DeviceMemory memory;
    int64_t bytes;

    bool idle() const { return memory.use_count() == 1; }
  };

  std::function<DeviceMemory(int64_t)> allocate_;
  std::vector<Block> blocks_;
};

}  // namespace winnow
