#include "allocator/host_pool.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "allocator/size_class.h"
#include "core/errors.h"

namespace winnow {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePageBytes = 2 << 20;

// Sizes and scalars are most of an export's values, and lie in their owner's own allocation.
constexpr int64_t kMaxInlineBytes = 64;

// Below this, malloc reuses memory by itself.
constexpr int64_t kMinCachedBytes = 32 << 10;

}  // namespace

class HostPool::Blocks {
 public:
  struct Block {
    void* memory;
    int64_t bytes;
  };

  explicit Blocks(int64_t limit) : limit_(limit) {}
  ~Blocks() { trim(); }

  void charge(int64_t bytes) {
    if (bytes <= limit_) {
      if (used_.fetch_add(bytes) + bytes <= limit_) return;
      refund(bytes);
    }
    throw error<LimitExceeded>("{} more bytes would pass the host memory limit of {} ({} in use)",
                               bytes, limit_, used_.load());
  }

  void refund(int64_t bytes) { used_ -= bytes; }

  // The memory has room to align `bytes`, which were charged already.
  Block take(int64_t bytes) {
    if (bytes < kMinCachedBytes) return {std::malloc(bytes + kAlignment), bytes};
    const int64_t rounded = size_class(bytes);
    const std::lock_guard lock(mutex_);
    peak_ = std::max(peak_, used_.load());
    for (std::size_t i = free_.size(); i-- > 0;)
      if (free_[i].bytes >= rounded && free_[i].bytes <= 2 * rounded) return remove(i);
    // Blocks of sizes that are no longer asked for must not pile up.
    while (!free_.empty() && used_ + cached_ > std::min(limit_, 2 * peak_))
      std::free(remove(0).memory);
    if (rounded < 2 * kHugePageBytes) return {std::malloc(rounded + kAlignment), rounded};
    void* memory = std::aligned_alloc(kHugePageBytes, round_up(rounded, kHugePageBytes));
    if (memory != nullptr) madvise(memory, rounded, MADV_HUGEPAGE);
    return {memory, rounded};
  }

  void give_back(Block block) {
    if (block.bytes < kMinCachedBytes || block.memory == nullptr || closed_)
      return std::free(block.memory);
    ASAN_POISON_MEMORY_REGION(block.memory, block.bytes);
    const std::lock_guard lock(mutex_);
    try {
      free_.push_back(block);
      cached_ += block.bytes;
    } catch (const std::bad_alloc&) {  // A destructor calls this.
      std::free(block.memory);
    }
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    while (!free_.empty()) std::free(remove(free_.size() - 1).memory);
    peak_ = 0;
  }

  void close() {
    closed_ = true;
    trim();
  }

  int64_t used() const { return used_; }
  int64_t cached() const { return cached_; }

 private:
  Block remove(std::size_t i) {
    const Block block = free_[i];
    free_.erase(free_.begin() + static_cast<std::ptrdiff_t>(i));
    cached_ -= block.bytes;
    return block;
  }

  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> cached_ = 0;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  int64_t peak_ = 0;
  std::vector<Block> free_;  // Oldest first.
};

HostPool::HostPool(int64_t limit)
    : blocks_(std::make_shared<Blocks>(
          limit > 0 ? limit : sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE))) {}

HostPool::~HostPool() { blocks_->close(); }

Tensor HostPool::allocate(DType type, Extents extents) {
  struct Lease {
    Lease(std::shared_ptr<Blocks> from, int64_t size) : blocks(std::move(from)), bytes(size) {
      blocks->charge(bytes);
    }
    ~Lease() {
      blocks->give_back(block);
      blocks->refund(bytes);
    }

    std::shared_ptr<Blocks> blocks;
    int64_t bytes;
    Blocks::Block block{};
    Tensor strings;
    std::byte inline_room[kMaxInlineBytes + kAlignment];
  };

  const int64_t bytes = checked_mul(element_count(extents), dtype_size(type));
  auto lease = std::make_shared<Lease>(blocks_, bytes);
  void* data = nullptr;
  if (type == DType::kString) {
    lease->strings = Tensor(type, extents);
    data = lease->strings.mutable_data();
  } else {
    data = bytes <= kMaxInlineBytes ? lease->inline_room
                                    : (lease->block = blocks_->take(bytes)).memory;
    if (data == nullptr) throw error<ResourceExhausted>("out of host memory for {} bytes", bytes);
    // Or the spare bytes around a tensor would hide overruns from AddressSanitizer.
    ASAN_POISON_MEMORY_REGION(data, std::max(lease->block.bytes, kMaxInlineBytes) + kAlignment);
    std::size_t room = bytes + kAlignment;
    std::align(kAlignment, bytes, data, room);
    ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  }
  return {type, std::move(extents), data, std::move(lease)};
}

int64_t HostPool::used_bytes() const { return blocks_->used(); }
int64_t HostPool::cached_bytes() const { return blocks_->cached(); }
void HostPool::trim() { blocks_->trim(); }

}  // namespace winnow
