#include "allocator/stream_frees.h"

#include <algorithm>
#include <utility>

namespace winnow {
namespace {

// Past this many, the events of streams that have caught up are dropped.
constexpr std::size_t kMaxMarkedStreams = 64;

bool succeeds(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

// The legacy stream takes no work either, while a stream that it would wait for is captured.
bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
  return succeeds(status) ? capture != cudaStreamCaptureStatusNone
                          : status == cudaErrorStreamCaptureImplicit;
}

}  // namespace

int64_t StreamFrees::free(const Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  if (is_capturing(block.stream)) {
    try {
      put_off_.push_back(block);
    } catch (const std::bad_alloc&) {
      // The block is lost, and goes on counting as used.
    }
    return 0;
  }
  succeeds(cudaFreeAsync(block.address, block.stream));
  const int64_t bytes = block.bytes + free_put_off(block.stream);
  mark(block.stream);
  return bytes;
}

int64_t StreamFrees::catch_up(cudaStream_t stream) noexcept {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(put_off_, stream, &Block::stream) == 0 || is_capturing(stream)) return 0;
  const int64_t bytes = free_put_off(stream);
  mark(stream);
  return bytes;
}

int64_t StreamFrees::flush(const DeviceScope& scope) {
  const std::lock_guard lock(mutex_);
  if (put_off_.empty()) return 0;
  scope.wait_for_device();
  int64_t bytes = 0;
  for (const Block& block : std::exchange(put_off_, {})) {
    succeeds(cudaFree(block.address));
    bytes += block.bytes;
  }
  return bytes;
}

void StreamFrees::wait() {
  std::unique_lock lock(mutex_);
  const auto marks = std::exchange(last_frees_, {});
  lock.unlock();
  for (const auto& [stream, event] : marks)
    check_cuda(cudaEventSynchronize(event.get()), "waiting for memory to be freed");
}

int64_t StreamFrees::free_put_off(cudaStream_t stream) {
  int64_t bytes = 0;
  std::erase_if(put_off_, [&](const Block& block) {
    if (block.stream != stream) return false;
    succeeds(cudaFreeAsync(block.address, stream));
    bytes += block.bytes;
    return true;
  });
  return bytes;
}

void StreamFrees::mark(cudaStream_t stream) {
  try {
    auto found = last_frees_.find(stream);
    if (found == last_frees_.end()) {
      if (last_frees_.size() >= kMaxMarkedStreams)
        std::erase_if(last_frees_,
                      [](const auto& last) { return succeeds(cudaEventQuery(last.second.get())); });
      found = last_frees_.emplace(stream, make_event()).first;
    }
    succeeds(cudaEventRecord(found->second.get(), stream));
  } catch (const std::exception&) {
    // The free stands. At worst, the next trim is too early for it.
  }
}

}  // namespace winnow
