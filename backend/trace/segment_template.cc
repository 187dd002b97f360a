#include "backend/trace/segment_template.h"

#include <algorithm>
#include <cstring>

#include "backend/schedule/fuse.h"
#include "core/elements.h"

namespace winnow {
namespace {

using Work = SegmentTemplate::Work;

// Gives generated kernels their arguments. Equal layers share a kernel and all of its arguments but
// the buffers and steps, so those are worked out once.
class Refitter {
 public:
  Refitter(const SegmentTemplate& segment, const Valuation& lengths, const Recorder& recorder)
      : segment_(segment), lengths_(lengths), recorder_(recorder) {}

  std::optional<Launch> launch_for(const Work& work) {
    const Launch& traced = work.task.launches.front();
    if (std::ranges::all_of(work.parts, [&](const auto& part) {
          return &task_now(part) == &call_of(part).outcome->work.tasks[part.task];
        }))
      return traced;
    const auto twin = std::ranges::find_if(
        refitted_, [&](const Refitted& other) { return are_twins(work, *other.work); });
    if (twin != refitted_.end()) return adapted(twin->launch, work);

    std::vector<Fusable> forms;
    for (const auto& part : work.parts)
      forms.push_back(relocated(*task_now(part).form, segment_.calls[part.call].buffers));
    std::optional<Launch> launch;
    if constexpr (WINNOW_HAS_CUDA) launch = refit(*work.task.group, forms, recorder_);
    if (!launch || launch->grid.blocks == 0) return std::nullopt;
    launch->kernel = traced.kernel;
    refitted_.push_back({&work, *launch});
    return launch;
  }

 private:
  struct Refitted {
    const Work* work;
    Launch launch;
  };

  const Call& call_of(const SegmentTemplate::CallTask& part) const {
    return *segment_.calls[part.call].call;
  }

  const Task& task_now(const SegmentTemplate::CallTask& part) const {
    return lengths_[call_of(part)].work.tasks[part.task];
  }

  bool are_twins(const Work& a, const Work& b) const {
    return a.task.launches.front().kernel == b.task.launches.front().kernel &&
           std::ranges::equal(a.parts, b.parts, [&](const auto& x, const auto& y) {
             return &task_now(x) == &task_now(y);
           });
  }

  static Launch adapted(Launch launch, const Work& work) {
    const Launch& traced = work.task.launches.front();
    for (std::size_t i = 0; i < launch.uses.size(); ++i)
      launch.uses[i].ref.buffer = traced.uses[i].ref.buffer;
    for (const int32_t at : work.task.group->step_arguments)
      if (at >= 0) std::memcpy(&launch.arguments[at], &traced.arguments[at], sizeof(int64_t));
    return launch;
  }

  const SegmentTemplate& segment_;
  const Valuation& lengths_;
  const Recorder& recorder_;
  std::vector<Refitted> refitted_;
};

class Instance {
 public:
  Instance(const SegmentTemplate& from, const Valuation& lengths, const LaunchLimits& limits)
      : from_(from), lengths_(lengths), recorder_(limits) {}

  std::shared_ptr<const GpuStep> make() && {
    segment_.steps = from_.steps;
    for (const UndoLog& log : from_.earlier_logs) logs_.push_back({log, 0});
    if (!add_buffers() || !add_tasks()) return nullptr;
    add_readbacks();
    if (from_.restores_state) add_restore();
    if (from_.deliveries) {
      step_.deliveries.emplace();
      for (const Symbol& output : *from_.deliveries)
        step_.deliveries->push_back({lengths_[output].type, lengths_[output].shape});
    }
    auto schedule = std::make_shared<Schedule>(
        make_schedule(std::move(segment_), recorder_.tuning("staging_piece_bytes")));
    schedule->undo_logs = std::move(logs_);
    step_.schedule = std::move(schedule);
    step_.waiter = from_.waiter;
    step_.wait_reason = from_.wait_reason;
    return std::make_shared<GpuStep>(std::move(step_));
  }

 private:
  bool add_buffers() {
    const int64_t max_narrow_bytes = recorder_.tuning("max_32_bit_span");
    const bool is_fused = std::ranges::any_of(
        from_.work, [](const Work& work) { return work.task.group != nullptr; });
    segment_.buffers.resize(from_.buffer_count);
    for (const auto& [id, traced, source, is_held] : from_.buffers) {
      BufferSpec& buffer = segment_.buffers[id] = traced;
      if (source.call) {
        const BufferSpec& own = lengths_[*source.call].work.buffers[source.buffer];
        buffer.bytes = own.bytes;
        if (buffer.is_constant()) buffer.contents = own.contents;
      } else {
        const Facts& value = lengths_[source.value];
        buffer.bytes = value.capacity_bytes();
        if (buffer.is_constant()) buffer.contents = value.known->tensor();
      }
      // Generated kernels have 32-bit offsets.
      if (is_fused && buffer.bytes != traced.bytes &&
          std::max(buffer.bytes, traced.bytes) > max_narrow_bytes)
        return false;
      if (is_held) hold(id);
    }
    return true;
  }

  void hold(int32_t id) {
    BufferSpec& buffer = segment_.buffers[id];
    step_.held.push_back({buffer.binding, buffer.bytes});
    if (!buffer.zeroed) return;
    buffer.contents = Tensor(DType::kUint8, {buffer.bytes});
    fill_zero(buffer.contents);
    if (from_.deliveries) return;
    step_.zero_checks.push_back(static_cast<int>(segment_.downloads.size()));
    segment_.downloads.push_back({{id}, buffer.bytes});
  }

  bool add_tasks() {
    Refitter refitter(from_, lengths_, recorder_);
    segment_.tasks.reserve(from_.work.size() + 1);
    int64_t launches = 0;
    for (const Work& work : from_.work) {
      Task& task = segment_.tasks.emplace_back(
          Task{.steps = work.task.steps, .may_fault = work.task.may_fault});
      if (work.task.group) {
        std::optional<Launch> launch = refitter.launch_for(work);
        if (!launch) return false;
        task.launches.push_back(std::move(*launch));
      } else {
        const auto [step, index] = work.parts.front();
        const auto& [call, buffers] = from_.calls[step];
        for (const Launch& launch : lengths_[*call].work.tasks[index].launches)
          task.launches.push_back(relocated(launch, buffers, step));
      }
      launches += std::ssize(task.launches);
      if (work.saves) logs_.push_back({*work.saves, launches});
    }
    return true;
  }

  void add_readbacks() {
    for (const auto& [host_register, symbol, buffer, name] : from_.readbacks) {
      const Facts& value = lengths_[symbol];
      const int download = buffer < 0 ? -1 : static_cast<int>(segment_.downloads.size());
      step_.readbacks.push_back({host_register, {value.type, value.shape}, download, value.sizes});
      if (buffer >= 0)
        segment_.downloads.push_back(
            {{buffer, value.alignment, value.offset}, value.capacity_bytes(), name});
    }
  }

  void add_restore() {
    std::vector<UndoLog> logs;
    for (const SavedLog& saved : logs_) logs.push_back(saved.buffers);
    if constexpr (WINNOW_HAS_CUDA)
      segment_.tasks.push_back(
          {.launches = restore_launches(logs, Restore::kAfterFault, {Segment::kStateBuffer}),
           .may_fault = false});
  }

  const SegmentTemplate& from_;
  const Valuation& lengths_;
  const SegmentRecorder recorder_;
  Segment segment_;
  std::vector<SavedLog> logs_;
  GpuStep step_;
};

}  // namespace

std::shared_ptr<const GpuStep> instantiate(const SegmentTemplate& segment, const Valuation& lengths,
                                           const LaunchLimits& limits) {
  return Instance(segment, lengths, limits).make();
}

}  // namespace winnow
