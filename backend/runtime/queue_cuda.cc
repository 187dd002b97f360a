#include "backend/runtime/queue_cuda.h"

#include <algorithm>
#include <list>

#include "allocator/block_cache.h"
#include "allocator/size_class.h"
#include "backend/executor/profile_range.h"
#include "backend/runtime/graph_hold_cuda.h"
#include "backend/runtime/queue_observer.h"
#include "backend/runtime/run_status_cuda.h"
#include "backend/runtime/segment_graph_cuda.h"
#include "backend/runtime/staging_cuda.h"
#include "cuda_kernels/layout/run_values.h"

namespace winnow {
namespace {

constexpr std::size_t kMaxResidents = 64;

// Building a graph costs as much as tens of runs, so shapes that rarely return are not worth one.
constexpr int kRunsBeforeGraph = 2;

// Fewer launches than this start sooner on their own.
constexpr int kMinGraphLaunches = 3;

// A few launches over this much scratch take long enough to hide an allocation, and need no graph.
constexpr int64_t kMinBorrowedBytes = 1 << 20;
constexpr int kMaxBorrowingLaunches = 16;

// For calls whose failure has no one to go to.
void ignore(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
}

class CudaQueue final : public Queue {
 public:
  CudaQueue(int device, std::shared_ptr<DevicePool> pool,
            std::shared_ptr<LibraryHandles> library_handles, HostPool& host_memory)
      : device_(device),
        pool_(std::move(pool)),
        stream_(make_stream()),
        active_(stream_.get()),
        finished_(make_event()),
        launcher_(device, std::move(library_handles)),
        staging_(host_memory),
        status_(allocate_now(sizeof(RunState))),
        blocks_([this](int64_t bytes) { return allocate_own(bytes); }) {}

  ~CudaQueue() override {
    // The arena is freed on the queue's own stream, which the caller's is not ordered with.
    let_finish();
    quietly([&] { launcher_.drop_library_handles(); });
  }

  bool start_run(std::optional<CudaStream> stream, QueueObserver* observer) override {
    if (last_) status_.close_run(*last_);
    last_ = nullptr;
    hold_ = nullptr;
    observer_ = observer;
    active_ = stream.value_or(stream_.get());
    in_flight_ = false;  // The queue was idle. Its last run's event must not stand for this run.
    has_lent_ = capturing_ = false;
    if (!stream) return false;
    return capturing_ = is_capturing();
  }

  DeviceMemory allocate_output(int64_t bytes) override {
    // An allocation on a capturing stream would belong to the graph, and not to the caller.
    if (capturing_) return allocate_own(bytes);
    return pool_->allocate(bytes, SharedStream(stream_, active_));
  }

  DeviceMemory allocate(int64_t bytes, bool exact) override {
    return exact ? allocate_own(bytes) : blocks_.take(bytes);
  }

  std::byte* lend(int64_t bytes) override {
    grow(lent_, bytes);
    has_lent_ = true;
    return lent_.memory.get();
  }

  void take_back() noexcept override {
    if (!has_lent_ || capturing_) return;
    const bool marked = quietly([&] {
      if (is_capturing()) throw DeviceError("an event would join the capture");
      check_cuda(cudaEventRecord(finished_.get(), active_), "recording an event");
      in_flight_ = true;
    });
    // Then nothing tells when the readers are done, and later runs get other memory.
    if (!marked) quietly([&] { abandoned_.push_back(std::exchange(lent_, {}).memory); });
  }

  bool submit(const Submission& submission) override {
    const Schedule& schedule = *submission.schedule;
    if (capturing_) hold_ = GraphHold::attach_to(active_);
    const DeviceMemory borrowed = submission.shares_scratch ? borrow_arena(schedule) : nullptr;
    reserve(schedule, borrowed ? 0 : schedule.arena_bytes, submission.awaited);
    Resident& resident = resident_for(submission.schedule);
    const bool returned = resident.runs++ > 0;
    const bool uploads_constants = !schedule.constants.empty() && !resident.constants;
    DeviceMemory constants = resident.constants;
    if (uploads_constants && (returned || capturing_))
      constants = allocate_own(schedule.constant_bytes);
    const Addresses addresses =
        addresses_of(schedule, borrowed ? borrowed.get() : arena_.memory.get(), constants.get(),
                     submission.bindings);

    last_ = submission.schedule;
    enqueued_ = 0;
    is_settled_ = false;
    if (observer_ != nullptr) observer_->began(active_, schedule.segment);
    set_up(addresses, uploads_constants);
    resident.constants = std::move(constants);
    staging_.upload(submission, addresses, active_);
    if (capturing_ && schedule.may_fault)
      launcher_.launch(fault_reset_launch({Segment::kStateBuffer}), addresses, active_);

    bool used_graph = false;
    if (submission.allow_graph && resident.runs > kRunsBeforeGraph && !capturing_ && !borrowed &&
        schedule.launch_count >= kMinGraphLaunches && !wants_detail()) {
      if (!resident.graph) resident.graph = std::make_unique<SegmentGraph>(schedule);
      used_graph = resident.graph->launch(launcher_, addresses, active_, enqueued_);
    } else {
      launch_each(addresses);
    }
    staging_.download(addresses, active_);
    mark_end();
    return used_graph;
  }

  void abandon_run(std::span<void* const> bindings) noexcept override {
    if (!last_) return;
    // Kernels that did not run have left their scratch to others.
    if (enqueued_ < last_->launch_count) is_zeroed_ = false;
    if (capturing_) return;
    quietly([&] {
      std::vector<UndoLog> logs;
      for (const auto& [buffers, launches] : last_->undo_logs)
        if (launches <= enqueued_) logs.push_back(buffers);
      for (const Launch& launch :
           restore_launches(logs, Restore::kAlways, {Segment::kStateBuffer})) {
        is_settled_ = false;
        launcher_.launch(launch, addresses_of(*last_, arena_.memory.get(), nullptr, bindings),
                         active_);
      }
    });
    if (is_settled_) return;
    quietly([&] { drain(); });
  }

  void let_finish() noexcept final {
    if (in_flight_) quietly([&] { ignore(cudaEventSynchronize(finished_.get())); });
  }

  bool has_finished() override {
    if (!in_flight_) return true;
    const cudaError_t status = cudaEventQuery(finished_.get());
    if (status != cudaSuccess) {
      cudaGetLastError();
      if (status == cudaErrorNotReady) return false;
      // A failure that lasts is for wait() to report. One that does not must not free a busy queue.
      ignore(cudaEventSynchronize(finished_.get()));
    }
    return true;
  }

  const int64_t* wait() override {
    if (!last_) return nullptr;
    if (staging_.has_pieces()) {
      staging_.wait_until_pieces();
    } else {
      wait_for_all();
    }
    status_.check(*last_);
    return status_.counts();
  }

  void collect(int download, Tensor& to) override {
    if (to.size() == 0) return;
    staging_.collect(last_->download_offsets[download],
                     {static_cast<std::byte*>(to.mutable_data()), std::size_t(to.bytes())});
  }

  void end_segment() override {
    if (staging_.has_pieces()) wait_for_all();
  }

  void download(void* to, const void* from, int64_t bytes) override {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_.get()),
               "downloading");
    check_cuda(cudaStreamSynchronize(stream_.get()), "downloading");
  }

  UnseenErrors take_unseen_errors() override {
    if (last_) is_held_by_graph() ? status_.note_earlier_faults(*last_) : status_.close_run(*last_);
    return status_.take_unseen_errors();
  }

  bool is_held_by_graph() const override { return hold_ && !hold_->released(); }

  void leave_to_graph(std::shared_ptr<void> owner) override {
    if (const std::shared_ptr<GraphHold> hold = hold_) hold->keep(std::move(owner));
  }

 private:
  struct Block {
    DeviceMemory memory;
    int64_t bytes = 0;
  };

  // What the queue keeps for a schedule that it has run, for as long as a trace has that.
  struct Resident {
    std::weak_ptr<const Schedule> schedule;
    int64_t runs = 0;
    DeviceMemory constants;
    std::unique_ptr<SegmentGraph> graph;
  };

  // Says whether `work` went through.
  bool quietly(FunctionRef<void()> work) const noexcept {
    try {
      const DeviceScope scope(device_);
      work();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  bool on_callers_stream() const { return active_ != stream_.get(); }
  bool wants_detail() const { return observer_ != nullptr && observer_->wants_detail(); }

  bool is_capturing() const {
    cudaStreamCaptureStatus status{};
    check_cuda(cudaStreamIsCapturing(active_, &status), "looking at the caller's stream");
    return status != cudaStreamCaptureStatusNone;
  }

  // Memory that any stream may use at once.
  DeviceMemory allocate_now(int64_t bytes) {
    DeviceMemory memory = pool_->allocate(bytes, stream_);
    check_cuda(cudaStreamSynchronize(stream_.get()), "allocating");
    return memory;
  }

  // Such memory outlasts a run, and so may not depend on a caller's stream.
  DeviceMemory allocate_own(int64_t bytes) {
    return on_callers_stream() ? allocate_now(bytes) : pool_->allocate(bytes, stream_);
  }

  // The old memory goes first, so that the two never count against a limit together.
  bool grow(Block& block, int64_t needed) {
    if (needed <= block.bytes) return false;
    block = {};
    block = {allocate_own(size_class(needed)), size_class(needed)};
    return true;
  }

  // An arena that is freed in the order of the caller's stream, or null. A host that is far ahead
  // of its stream has many queues in flight, which would otherwise hold one each.
  DeviceMemory borrow_arena(const Schedule& schedule) {
    if (!on_callers_stream() || capturing_ || schedule.arena_bytes < kMinBorrowedBytes ||
        schedule.launch_count > kMaxBorrowingLaunches || !schedule.undo_logs.empty())
      return nullptr;
    return allocate_output(schedule.arena_bytes);
  }

  void reserve(const Schedule& schedule, int64_t arena_bytes, bool may_block) {
    const auto drop_graphs = [&] {
      for (Resident& resident : residents_) resident.graph = nullptr;
    };
    if (arena_bytes > arena_.bytes || schedule.zeroed_bytes > zeroed_.bytes) drop_graphs();
    grow(arena_, arena_bytes);
    if (grow(zeroed_, schedule.zeroed_bytes)) is_zeroed_ = false;
    try {
      if (staging_.region().reserve(schedule.staging_bytes, may_block)) drop_graphs();
    } catch (...) {
      drop_graphs();
      throw;
    }
  }

  Resident& resident_for(const std::shared_ptr<const Schedule>& schedule) {
    const auto found = std::ranges::find_if(residents_, [&](const Resident& resident) {
      return !resident.schedule.owner_before(schedule) && !schedule.owner_before(resident.schedule);
    });
    if (found != residents_.end()) {
      residents_.splice(residents_.begin(), residents_, found);
    } else {
      residents_.remove_if([](const Resident& resident) { return resident.schedule.expired(); });
      if (residents_.size() == kMaxResidents) residents_.pop_back();
      residents_.push_front({schedule});
    }
    return residents_.front();
  }

  Addresses addresses_of(const Schedule& schedule, std::byte* arena, std::byte* constants,
                         std::span<void* const> bindings) {
    return {schedule,
            {status_.state(), arena, zeroed_.memory.get(), constants != nullptr ? constants : arena,
             staging_.region().data()},
            bindings};
  }

  // The work that only a first run has, or the one after a failure. It is no part of a capture.
  void set_up(const Addresses& addresses, bool uploads_constants) {
    const cudaStream_t stream = capturing_ ? stream_.get() : active_;
    bool any = status_.prepare(stream) || uploads_constants;
    if (!is_zeroed_ && zeroed_.bytes > 0) {
      check_cuda(cudaMemsetAsync(zeroed_.memory.get(), 0, zeroed_.bytes, stream),
                 "zeroing scratch");
      any = is_zeroed_ = true;
    }
    if (uploads_constants) staging_.upload_constants(addresses, stream);
    if (any && capturing_) check_cuda(cudaStreamSynchronize(stream), "preparing for a capture");
  }

  void launch_each(const Addresses& addresses) {
    const Segment& segment = addresses.schedule.segment;
    if (wants_detail()) observer_->uploaded(active_);
    for (const Task& task : segment.tasks) {
      const NodeName node = task.steps.empty() ? NodeName{} : segment.steps[task.steps.front()];
      const ProfileRange range(task.steps.empty() ? "winnow" : node.name);
      for (const Launch& launch : task.launches) {
        launcher_.launch(launch, addresses, active_);
        ++enqueued_;
        if (wants_detail()) observer_->launched(active_);
      }
    }
  }

  // The caller's stream goes on to other work, so the run's end needs an event of its own.
  void mark_end() {
    if (observer_ != nullptr) observer_->ended(active_);
    if (!on_callers_stream() || capturing_) return;
    check_cuda(cudaEventRecord(finished_.get(), active_), "recording an event");
    in_flight_ = true;
  }

  void wait_for_all() {
    const cudaError_t status = in_flight_            ? cudaEventSynchronize(finished_.get())
                               : on_callers_stream() ? cudaSuccess
                                                     : cudaStreamSynchronize(active_);
    if (status != cudaSuccess) drain();
    in_flight_ = false;
    is_settled_ = true;
    staging_.forget_pieces();
    check_cuda(status, "running the model");
    if (observer_ != nullptr) observer_->waited();
  }

  // After a failure: what was enqueued still uses the staging memory, which the next run writes.
  void drain() {
    ignore(cudaStreamSynchronize(active_));
    staging_.forget_pieces();
  }

  int device_;
  std::shared_ptr<DevicePool> pool_;
  SharedStream stream_;
  cudaStream_t active_;  // The current run's: `stream_`, or the caller's.
  OwnedEvent finished_;
  Launcher launcher_;
  Staging staging_;
  RunStatus status_;
  BlockCache blocks_;
  Block arena_;
  Block zeroed_;
  bool is_zeroed_ = false;
  Block lent_;
  std::vector<DeviceMemory> abandoned_;
  std::list<Resident> residents_;  // Most recently used first.

  // Of the current run.
  QueueObserver* observer_ = nullptr;
  std::shared_ptr<const Schedule> last_;
  std::shared_ptr<GraphHold> hold_;
  int64_t enqueued_ = 0;  // How many of the last schedule's launches are on the stream.
  bool capturing_ = false;
  bool has_lent_ = false;
  bool in_flight_ = false;  // Whether `finished_` has yet to be waited for.
  bool is_settled_ = true;  // Whether the host has seen the last segment end.
};

}  // namespace

std::unique_ptr<Queue> make_cuda_queue(int device, std::shared_ptr<DevicePool> pool,
                                       std::shared_ptr<LibraryHandles> library_handles,
                                       HostPool& host_memory) {
  return std::make_unique<CudaQueue>(device, std::move(pool), std::move(library_handles),
                                     host_memory);
}

}  // namespace winnow
