// A queue's pinned memory, and the transfers that go through it.
#pragma once

#include "allocator/host_pool.h"
#include "backend/runtime/launcher_cuda.h"
#include "backend/runtime/queue.h"

namespace winnow {

// Pinned memory that grows, and counts against the host limit.
class PinnedBlock {
 public:
  explicit PinnedBlock(HostPool& host_memory) : host_memory_(host_memory) {}

  std::byte* data() const { return blocks_.empty() ? nullptr : blocks_.back().memory.get(); }

  // Its contents are lost if it moves, which the result says.
  bool reserve(int64_t bytes, bool may_block);

 private:
  struct Block {
    std::shared_ptr<void> charge;
    std::shared_ptr<std::byte> memory;
  };

  HostPool& host_memory_;
  int64_t bytes_ = 0;

  // Freeing pinned memory waits for the whole device, so outgrown blocks stay.
  std::vector<Block> blocks_;
};

class Staging {
 public:
  explicit Staging(HostPool& host_memory) : region_(host_memory), large_uploads_(host_memory) {}

  // What a schedule's staging offsets refer to.
  PinnedBlock& region() { return region_; }

  void upload_constants(const Addresses& addresses, cudaStream_t stream);
  void upload(const Submission& submission, const Addresses& addresses, cudaStream_t stream);
  void download(const Addresses& addresses, cudaStream_t stream);

  // Whether download() has put large transfers in pieces behind the rest.
  bool has_pieces() const { return !pieces_.empty(); }
  void wait_until_pieces();
  void forget_pieces() { pieces_.clear(); }

  // Copies out what was downloaded, each piece as it arrives.
  void collect(int64_t offset, std::span<std::byte> to);

 private:
  // Piece `i` has arrived at event `i + 1`.
  struct Piece {
    int64_t begin;
    int64_t end;
  };

  void upload_large(const Submission& submission, const Addresses& addresses, cudaStream_t stream);
  void record_event(cudaStream_t stream);

  PinnedBlock region_;
  PinnedBlock large_uploads_;
  std::vector<Piece> pieces_;
  std::vector<OwnedEvent> events_;
};

}  // namespace winnow
