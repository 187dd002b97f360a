#include "backend/runtime/queue_cuda.h"

#include <algorithm>
#include <list>
#include <map>

#include "allocator/block_cache.h"
#include "allocator/size_class.h"
#include "backend/runtime/captured_graph_cuda.h"
#include "backend/runtime/queue_observer.h"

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
        blocks_([this](int64_t bytes) { return allocate_own(bytes); }) {
    const DeviceScope scope(device_);
    stream_ = make_stream();
    active_ = stream_.get();
    finished_ = make_event();
    check_cuda(cudaDeviceGetAttribute(&max_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                      device_),
               "reading the device's properties");
  }

  ~CudaQueue() override {
    // The arena is freed on the queue's own stream, which the caller's is not ordered with.
    if (in_flight_ && cudaEventSynchronize(finished_.get()) != cudaSuccess) cudaGetLastError();
  }

  bool use_stream(std::optional<CudaStream> stream) override {
    active_ = stream.value_or(stream_.get());
    in_flight_ = false;  // The queue was idle. Its last run's event must not stand for this run.
    capturing_ = false;
    if (!stream) return false;
    const DeviceScope scope(device_);
    cudaStreamCaptureStatus status{};
    check_cuda(cudaStreamIsCapturing(active_, &status), "looking at the caller's stream");
    return capturing_ = status != cudaStreamCaptureStatusNone;
  }

  void observe_with(QueueObserver* observer) override { observer_ = observer; }

  DeviceMemory allocate_output(int64_t bytes) override {
    const DeviceScope scope(device_);
    // An allocation on a capturing stream would belong to the graph, and not to the caller.
    if (capturing_) return allocate_own(bytes);
    return pool_->allocate(bytes, SharedStream(stream_, active_));
  }

  DeviceMemory allocate(int64_t bytes, bool exact) override {
    const DeviceScope scope(device_);
    return exact ? allocate_own(bytes) : blocks_.take(bytes);
  }

  std::byte* reserve(const Schedule& schedule) override {
    if (schedule.arena_bytes <= arena_bytes_ && schedule.staging_bytes <= staging_bytes_)
      return staging_.get();
    const DeviceScope scope(device_);
    graphs_.clear();
    grow(arena_, arena_bytes_, schedule.arena_bytes,
         [&](int64_t bytes) { return allocate_own(bytes); });
    grow(staging_, staging_bytes_, schedule.staging_bytes, allocate_pinned);
    return staging_.get();
  }

  void submit(const Schedule& schedule, std::span<void* const> bindings) override {
    const DeviceScope scope(device_);
    try {
      if (observer_ != nullptr) observer_->began(active_, schedule.segment);
      enqueuer(active_, schedule, bindings).enqueue_all(nullptr, detail_observer());
      mark_end();
    } catch (...) {
      drain();
      throw;
    }
  }

  bool replay(const std::shared_ptr<const Schedule>& schedule,
              std::span<void* const> bindings) override {
    Replayed& entry = most_recent(schedule);
    if (capturing_ || !entry.capturable || detail_observer() != nullptr ||
        entry.replays++ < kReplaysBeforeCapture) {
      submit(*schedule, bindings);
      return false;
    }
    const DeviceScope scope(device_);
    if (!entry.graph)
      entry.graph = std::make_unique<CapturedGraph>(enqueuer(stream_.get(), *schedule, bindings));
    try {
      if (observer_ != nullptr) observer_->began(active_, schedule->segment);
      entry.graph->launch(addresses(*schedule, bindings), active_);
      mark_end();
    } catch (...) {
      drain();
      throw;
    }
    return true;
  }

  bool idle() override {
    if (!in_flight_) return true;
    const cudaError_t status = cudaEventQuery(finished_.get());
    if (status == cudaSuccess) return true;
    cudaGetLastError();
    if (status == cudaErrorNotReady) return false;
    // A failure that lasts is for wait() to report. One that does not must not free a busy queue.
    if (cudaEventSynchronize(finished_.get()) != cudaSuccess) cudaGetLastError();
    return true;
  }

  void wait() override {
    const cudaError_t status = in_flight_            ? cudaEventSynchronize(finished_.get())
                               : on_callers_stream() ? cudaSuccess
                                                     : cudaStreamSynchronize(active_);
    if (status != cudaSuccess) drain();
    in_flight_ = false;
    check_cuda(status, "running the model");
    if (observer_ != nullptr) observer_->waited();
  }

  void download(void* to, const void* from, int64_t bytes) override {
    const DeviceScope scope(device_);
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_.get()),
               "downloading");
    check_cuda(cudaStreamSynchronize(stream_.get()), "downloading");
  }

 private:
  struct Replayed {
    std::shared_ptr<const Schedule> schedule;
    bool capturable;
    int64_t replays = 0;
    std::unique_ptr<CapturedGraph> graph;
  };

  bool on_callers_stream() const { return active_ != stream_.get(); }

  QueueObserver* detail_observer() const {
    return observer_ != nullptr && observer_->wants_detail() ? observer_ : nullptr;
  }

  // Such memory outlasts a run, and so may not depend on a caller's stream.
  DeviceMemory allocate_own(int64_t bytes) {
    DeviceMemory memory = pool_->allocate(bytes, stream_);
    if (on_callers_stream()) check_cuda(cudaStreamSynchronize(stream_.get()), "allocating");
    return memory;
  }

  // The caller's stream goes on to other work, so the run's end needs an event of its own.
  void mark_end() {
    if (observer_ != nullptr) observer_->ended(active_);
    if (!on_callers_stream() || capturing_) return;
    check_cuda(cudaEventRecord(finished_.get(), active_), "recording an event");
    in_flight_ = true;
  }

  // After a failure: what was enqueued still uses the staging memory, which the next run writes.
  void drain() {
    if (!capturing_ && cudaStreamSynchronize(active_) != cudaSuccess) cudaGetLastError();
  }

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
    const auto found = std::find_if(graphs_.begin(), graphs_.end(), [&](const Replayed& seen) {
      return seen.schedule == schedule;
    });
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

  Enqueuer enqueuer(cudaStream_t stream, const Schedule& schedule,
                    std::span<void* const> bindings) {
    return {stream, addresses(schedule, bindings), max_shared_bytes_,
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
  cudaStream_t active_ = nullptr;  // The current run's: `stream_`, or the caller's.
  bool capturing_ = false;
  QueueObserver* observer_ = nullptr;
  OwnedEvent finished_;
  bool in_flight_ = false;  // Whether `finished_` has yet to be waited for.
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
