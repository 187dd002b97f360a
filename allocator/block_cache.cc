#include "allocator/block_cache.h"

#include <algorithm>

#include "allocator/size_class.h"

namespace winnow {

DeviceMemory BlockCache::take(int64_t bytes) {
  Block* best = nullptr;
  for (Block& block : blocks_)
    if (block.idle() && block.bytes >= bytes && (best == nullptr || block.bytes < best->bytes))
      best = &block;
  if (best != nullptr) return best->memory;

  // The new block replaces one that is too small, so their number stays that of the most in use.
  const auto outgrown = std::find_if(blocks_.begin(), blocks_.end(), std::mem_fn(&Block::idle));
  if (outgrown != blocks_.end()) blocks_.erase(outgrown);
  blocks_.push_back({allocate_(size_class(bytes)), size_class(bytes)});
  return blocks_.back().memory;
}

void BlockCache::trim() { std::erase_if(blocks_, std::mem_fn(&Block::idle)); }

}  // namespace winnow
