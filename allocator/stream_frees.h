// Frees a pool's blocks in the order of their streams, also where a stream is being captured.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "allocator/cuda_handles.h"

namespace winnow {

// Call it inside a DeviceScope. Each call returns the bytes that it freed. Thread-safe.
class StreamFrees {
 public:
  struct Block {
    void* address;
    int64_t bytes;
    cudaStream_t stream;
  };

  // A capture takes no free of memory from outside it, so there the block is put off.
  int64_t free(const Block& block) noexcept;

  // Frees what was put off for this stream. The stream may be destroyed once its blocks are
  // dropped, so it is used only when a caller names it again.
  int64_t catch_up(cudaStream_t stream) noexcept;

  // Frees all that was put off. If there is any, that takes a wait for the device.
  int64_t flush(const DeviceScope& scope);

  // Waits until the streams have reached the frees. Until then a pool cannot be trimmed of them.
  void wait();

 private:
  int64_t free_put_off(cudaStream_t stream);
  void mark(cudaStream_t stream);

  std::mutex mutex_;
  std::vector<Block> put_off_;
  std::map<cudaStream_t, OwnedEvent> last_frees_;
};

}  // namespace winnow
