#include "backend/gpu/queue_cuda.h"

#include <algorithm>
#include <list>
#include <map>

#include "allocator/block_cache.h"
#include "allocator/size_class.h"
#include "backend/gpu/captured_graph_cuda.h"

namespace winnow {
namespace {

constexpr std::size_t kMaxGraphs = 16;

// A capture costs as much as tens of runs, so shapes that rarely return are not worth one.
constexpr int kReplaysBeforeCapture = 1;

class CudaQueue final : public Queue {
 public:
  CudaQueue(int device, std::shared_ptr<DevicePool> pool)
      : device_(device),
        pool_(std::move(pool)),
        blocks_([this](int64_t bytes) { return pool_->allocate(bytes, stream_); }) {
    const DeviceScope scope(device_);
    stream_ = make_stream();
    check_cuda(cudaDeviceGetAttribute(&max_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                      device_),
               "reading the device's properties");
  }

  DeviceMemory allocate(int64_t bytes, bool exact) override {
    const DeviceScope scope(device_);
    return exact ? pool_->allocate(bytes, stream_) : blocks_.take(bytes);
  }

  std::byte* reserve(const Schedule& schedule) override {
    if (schedule.arena_bytes <= arena_bytes_ && schedule.staging_bytes <= staging_bytes_)
      return staging_.get();
    const DeviceScope scope(device_);
    graphs_.clear();
    grow(arena_, arena_bytes_, schedule.arena_bytes,
         [&](int64_t bytes) { return pool_->allocate(bytes, stream_); });
    grow(staging_, staging_bytes_, schedule.staging_bytes, allocate_pinned);
    return staging_.get();
  }

  void submit(const Schedule& schedule, std::span<void* const> bindings) override {
    const DeviceScope scope(device_);
    try {
      enqueuer(schedule, bindings).enqueue_all();
    } catch (...) {
      // What was enqueued still uses the staging memory, which the next run will write.
      if (cudaStreamSynchronize(stream_.get()) != cudaSuccess) cudaGetLastError();
      throw;
    }
  }

  bool replay(const std::shared_ptr<const Schedule>& schedule,
              std::span<void* const> bindings) override {
    Replayed& entry = most_recent(schedule);
    if (!entry.capturable || entry.replays++ < kReplaysBeforeCapture) {
      submit(*schedule, bindings);
      return false;
    }
    const DeviceScope scope(device_);
    if (!entry.graph) entry.graph = std::make_unique<CapturedGraph>(enqueuer(*schedule, bindings));
    entry.graph->launch(addresses(*schedule, bindings), stream_.get());
    return true;
  }

  void wait() override { check_cuda(cudaStreamSynchronize(stream_.get()), "running the model"); }

 private:
  struct Replayed {
    std::shared_ptr<const Schedule> schedule;
    bool capturable;
    int64_t replays = 0;
    std::unique_ptr<CapturedGraph> graph;
  };

  // The old memory goes first, so that the two never count against a limit together.
  static void grow(std::shared_ptr<std::byte>& memory, int64_t& size, int64_t needed,
                   const std::function<std::shared_ptr<std::byte>(int64_t)>& allocate) {
    if (needed <= size) return;
    memory.reset();
    size = 0;
    memory = allocate(size_class(needed));
    size = size_class(needed);
  }

  Replayed& most_recent(const std::shared_ptr<const Schedule>& schedule) {
    const auto found = std::find_if(graphs_.begin(), graphs_.end(),
                                    [&](const Replayed& seen) { return seen.schedule == schedule; });
    if (found != graphs_.end()) {
      graphs_.splice(graphs_.begin(), graphs_, found);
    } else {
      if (graphs_.size() == kMaxGraphs) graphs_.pop_back();
      graphs_.push_front({schedule, CapturedGraph::can_capture(*schedule)});
    }
    return graphs_.front();
  }

  Addresses addresses(const Schedule& schedule, std::span<void* const> bindings) const {
    return {schedule, arena_.get(), staging_.get(), bindings};
  }

  Enqueuer enqueuer(const Schedule& schedule, std::span<void* const> bindings) {
    return {stream_.get(), addresses(schedule, bindings), max_shared_bytes_,
            [this](std::string_view key, std::shared_ptr<void> (*make)()) {
              std::shared_ptr<void>& handle = handles_[std::string(key)];
              if (!handle) handle = make();
              return handle.get();
            }};
  }

  int device_;
  int max_shared_bytes_ = 0;
  std::shared_ptr<DevicePool> pool_;
  SharedStream stream_;
  BlockCache blocks_;
  DeviceMemory arena_;
  int64_t arena_bytes_ = 0;
  std::shared_ptr<std::byte> staging_;
  int64_t staging_bytes_ = 0;
  std::map<std::string, std::shared_ptr<void>> handles_;
  std::list<Replayed> graphs_;  // Most recently used first.
};

}  // namespace

std::unique_ptr<Queue> make_cuda_queue(int device, std::shared_ptr<DevicePool> pool) {
  return std::make_unique<CudaQueue>(device, std::move(pool));
}

}  // namespace winnow
