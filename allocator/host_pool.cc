#include "allocator/host_pool.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "allocator/size_class.h"
#include "core/errors.h"
#include "core/fork_safe.h"
#include "core/machine.h"

namespace winnow {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePageBytes = 2 << 20;

// Sizes and scalars are most of an export's values, and lie in their owner's own allocation.
constexpr int64_t kMaxInlineBytes = 64;

// Below this, malloc reuses memory by itself.
constexpr int64_t kMinCachedBytes = 32 << 10;

struct Block {
  void* memory;
  int64_t bytes;
};

struct FreeBlocks {
  Block remove(std::size_t i) {
    const Block block = blocks[i];
    blocks.erase(blocks.begin() + static_cast<std::ptrdiff_t>(i));
    bytes -= block.bytes;
    return block;
  }

  // Frees the oldest.
  void shrink_to(int64_t most) {
    while (!blocks.empty() && bytes > most) std::free(remove(0).memory);
  }

  std::vector<Block> blocks;  // Oldest first.
  int64_t bytes = 0;
  int64_t peak_used = 0;
};

}  // namespace

class HostPool::Blocks {
 public:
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
    {
      const auto free = free_.lock();
      free->peak_used = std::max(free->peak_used, used_.load());
      for (std::size_t i = free->blocks.size(); i-- > 0;)
        if (free->blocks[i].bytes >= rounded && free->blocks[i].bytes <= 2 * rounded)
          return free->remove(i);
      // Blocks of sizes that are no longer asked for must not pile up.
      free->shrink_to(std::min(limit_, 2 * free->peak_used) - used_);
    }
    if (rounded < 2 * kHugePageBytes) return {std::malloc(rounded + kAlignment), rounded};
    void* memory = std::aligned_alloc(kHugePageBytes, round_up(rounded, kHugePageBytes));
    if (memory != nullptr) madvise(memory, rounded, MADV_HUGEPAGE);
    return {memory, rounded};
  }

  void give_back(Block block, bool from_caller) noexcept {
    if (block.bytes < kMinCachedBytes || block.memory == nullptr || closed_)
      return std::free(block.memory);
    ASAN_POISON_MEMORY_REGION(block.memory, block.bytes);
    try {
      const auto free = free_.lock();
      free->blocks.push_back(block);
      free->bytes += block.bytes;
      // A caller may drop the outputs of a thousand runs at once.
      if (from_caller) free->shrink_to(std::min(limit_ - used_, 4 * free->peak_used));
    } catch (const std::bad_alloc&) {
      std::free(block.memory);
    }
  }

  void fit_cache_to_limit() { free_.lock()->shrink_to(limit_ - used_); }

  void trim() {
    const auto free = free_.lock();
    free->shrink_to(0);
    free->peak_used = 0;
  }

  void close() {
    closed_ = true;
    trim();
  }

  int64_t used() const { return used_; }
  int64_t cached() { return free_.lock()->bytes; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<bool> closed_ = false;
  ForkSafe<FreeBlocks> free_;
};

// What a tensor's owner holds. It is stored as the deleter, where hand_over() can find it.
struct HostPool::Lease {
  explicit Lease(std::shared_ptr<Blocks> from) : blocks(std::move(from)) {}
  Lease(Lease&& unused) noexcept : blocks(std::move(unused.blocks)) {}

  void charge(int64_t bytes) {
    blocks->charge(bytes);
    charged.store(bytes, std::memory_order_relaxed);
  }

  void refund() {
    if (charged != 0) blocks->refund(charged.exchange(0));
  }

  void operator()(void* /*nothing*/) {
    blocks->give_back(block, charged == 0);
    refund();
  }

  std::shared_ptr<Blocks> blocks;
  std::atomic<int64_t> charged = 0;
  Block block{};
  std::optional<Tensor> strings;
  std::byte inline_room[kMaxInlineBytes + kAlignment];
};

HostPool::HostPool(int64_t limit)
    : blocks_(std::make_shared<Blocks>(limit > 0 ? limit : usable_memory() / 2)) {}

HostPool::~HostPool() { blocks_->close(); }

std::shared_ptr<HostPool::Lease> HostPool::lease(int64_t bytes) {
  std::shared_ptr<void> owner(nullptr, Lease(blocks_));
  Lease* lease = std::get_deleter<Lease>(owner);
  lease->charge(bytes);
  return {std::move(owner), lease};
}

Tensor HostPool::allocate(DType type, Extents extents) {
  const int64_t bytes = checked_mul(element_count(extents), dtype_size(type));
  std::shared_ptr<Lease> owner = lease(bytes);
  void* data = nullptr;
  if (type == DType::kString) {
    data = owner->strings.emplace(type, extents).mutable_data();
  } else {
    data = bytes <= kMaxInlineBytes ? owner->inline_room
                                    : (owner->block = blocks_->take(bytes)).memory;
    if (data == nullptr) throw error<ResourceExhausted>("out of host memory for {} bytes", bytes);
    // Or the spare bytes around a tensor would hide overruns from AddressSanitizer.
    ASAN_POISON_MEMORY_REGION(data, std::max(owner->block.bytes, kMaxInlineBytes) + kAlignment);
    std::size_t room = bytes + kAlignment;
    std::align(kAlignment, bytes, data, room);
    ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  }
  return {type, std::move(extents), data, std::move(owner)};
}

std::shared_ptr<void> HostPool::charge(int64_t bytes) {
  std::shared_ptr<void> owner = lease(bytes);
  blocks_->fit_cache_to_limit();
  return owner;
}

Tensor HostPool::charge_text(Tensor strings, int64_t bytes) {
  std::shared_ptr<Lease> owner = lease(bytes);
  owner->strings = strings;
  return {DType::kString, strings.extents(), strings.mutable_data(), std::move(owner)};
}

void HostPool::hand_over(const Value& output) {
  switch (output.kind()) {
    case ValueKind::kTensor:
      if (Lease* lease = std::get_deleter<Lease>(output.tensor().owner())) {
        lease->refund();
        if (lease->strings) hand_over(*lease->strings);
      }
      break;
    case ValueKind::kSequence:
      for (const Value& item : output.sequence().items) hand_over(item);
      break;
    case ValueKind::kMap:
      hand_over(output.map().keys);
      hand_over(output.map().values);
      break;
    case ValueKind::kNone:
      break;
  }
}

int64_t HostPool::used_bytes() const { return blocks_->used(); }
int64_t HostPool::cached_bytes() const { return blocks_->cached(); }
void HostPool::trim() { blocks_->trim(); }

}  // namespace winnow
