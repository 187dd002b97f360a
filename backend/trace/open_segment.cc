#include "backend/trace/open_segment.h"

#include <algorithm>

namespace winnow {
namespace {

using Home = BufferSpec::Home;
using Work = SegmentTemplate::Work;

constexpr std::size_t kMaxSegmentSteps = 4096;

}  // namespace

int32_t OpenSegment::add_buffer(BufferSpec spec, BufferSource source) {
  current_.segment.buffers.push_back(std::move(spec));
  current_.sources.push_back(std::move(source));
  current_.buffers.emplace_back();
  return static_cast<int32_t>(current_.buffers.size()) - 1;
}

int32_t OpenSegment::enlist(const std::shared_ptr<Buffer>& buffer) {
  if (buffer->id >= 0) return buffer->id;
  buffer->id = add_buffer(buffer->spec, buffer->source);
  current_.buffers.back() = buffer;
  if (buffer->binding) keep(buffer->binding);
  return buffer->id;
}

std::vector<std::shared_ptr<Buffer>> OpenSegment::add(const std::shared_ptr<const Call>& call,
                                                      TracedOperands operands, NodeName node,
                                                      Order order) {
  const Outcome& outcome = *call->outcome;
  const std::vector<BufferSpec>& specs = outcome.work.buffers;
  const int32_t first_own = operand_buffer(static_cast<int>(operands.size()));
  std::vector<int32_t> ids(specs.size(), -1);
  ids[Segment::kStateBuffer] = Segment::kStateBuffer;
  for (int i = 0; i < std::ssize(operands); ++i)
    if (outcome.on_device[i]) ids[operand_buffer(i)] = enlist(operands[i]->buffer);
  for (int32_t own = first_own; own < std::ssize(specs); ++own)
    ids[own] = add_buffer(specs[own], {{}, call, own});

  const auto share = [&](int32_t local) {
    std::shared_ptr<Buffer> buffer = current_.buffers[ids[local]].lock();
    if (buffer) return buffer;
    const BufferSpec& spec = specs[local];
    buffer = std::make_shared<Buffer>(Buffer{.spec = spec,
                                             .source = {{}, call, local},
                                             .writable = !spec.is_constant(),
                                             .id = ids[local]});
    current_.buffers[ids[local]] = buffer;
    return buffer;
  };
  std::vector<std::shared_ptr<Buffer>> results;
  for (const int32_t local : outcome.result_buffers)
    results.push_back(local < 0 ? nullptr : share(local));
  if (outcome.work.tasks.empty() && outcome.counts == 0) return results;

  if (const std::optional<Outcome::Save>& save = outcome.save)
    logs_.push_back({share(save->log), operands[save->operand]->buffer,
                     static_cast<int>(current_.segment.tasks.size()) + save->task});
  current_.segment.steps.push_back(node);
  add_tasks(outcome, ids, call->step != nullptr, order);
  current_.from.calls.push_back({call, std::move(ids)});
  return results;
}

void OpenSegment::add_tasks(const Outcome& outcome, std::span<const int32_t> buffers, bool has_node,
                            Order order) {
  Segment& segment = current_.segment;
  const int step = static_cast<int>(segment.steps.size()) - 1;
  segment.count_steps.insert(segment.count_steps.end(), outcome.counts, step);
  for (int index = 0; index < std::ssize(outcome.work.tasks); ++index) {
    const Task& recorded = outcome.work.tasks[index];
    Task task{.steps = std::vector<int>(has_node ? 1 : 0, step), .may_fault = recorded.may_fault};
    current_.has_checks |= task.may_fault;
    if (order == Order::kAfterChecks) {
      // Fusion does not see it, so what it reads has to be stored.
      segment.buffers[buffers[operand_buffer(0)]].outlives = true;
      current_.after_checks.push_back({std::move(task), {{step, index}}});
      continue;
    }
    for (const Launch& launch : recorded.launches)
      task.launches.push_back(relocated(launch, buffers, step));
    if (recorded.form) task.form = std::make_shared<Fusable>(relocated(*recorded.form, buffers));
    segment.tasks.push_back(std::move(task));
    current_.origins.push_back({step, index});
  }
}

void OpenSegment::add_readback(const Traced& value, int host_register, std::string_view name) {
  const int32_t id = value.facts().sizes ? -1 : enlist(value.buffer);
  if (id >= 0) current_.segment.buffers[id].outlives = true;
  current_.from.readbacks.push_back({host_register, value.symbol, id, name});
}

bool OpenSegment::rebind(Buffer& buffer, int binding) {
  if (buffer.id < 0) return false;
  BufferSpec& spec = current_.segment.buffers[buffer.id];
  if (spec.home != Home::kScratch || spec.uploaded() || spec.zeroed) return false;
  spec = {.bytes = spec.bytes, .home = Home::kBound, .binding = binding, .outlives = true};
  return true;
}

bool OpenSegment::is_full() const { return current_.segment.steps.size() >= kMaxSegmentSteps; }

OpenSegment::Closed OpenSegment::close(bool last) {
  for (const Log& log : logs_) {
    enlist(log.log);
    enlist(log.state.lock());
  }
  const std::vector<bool> held =
      last ? std::vector<bool>(current_.buffers.size()) : hold_survivors();
  arrange_work();
  place_logs(last);
  list_buffers(held);
  current_.from.steps = std::move(current_.segment.steps);
  for (const std::weak_ptr<Buffer>& used : current_.buffers)
    if (const std::shared_ptr<Buffer> buffer = used.lock()) buffer->id = -1;
  Contents closed = std::exchange(current_, {});
  return {std::make_shared<SegmentTemplate>(std::move(closed.from)), std::move(closed.leases)};
}

std::vector<bool> OpenSegment::hold_survivors() {
  std::vector<bool> held(current_.buffers.size());
  for (std::size_t id = 0; id < held.size(); ++id) {
    const std::shared_ptr<Buffer> buffer = current_.buffers[id].lock();
    BufferSpec& spec = current_.segment.buffers[id];
    // A constant is simply one of the next segment's too.
    if (!buffer || spec.is_constant()) continue;
    spec.outlives = true;
    if (spec.home != Home::kScratch) continue;
    keep(buffer->binding = bindings_.take());
    spec.home = Home::kBound;
    spec.binding = *buffer->binding;
    buffer->spec = {.bytes = spec.bytes, .home = spec.home, .binding = spec.binding};
    held[id] = true;
  }
  return held;
}

void OpenSegment::arrange_work() {
  std::optional<std::vector<Task>> fused;
  if constexpr (WINNOW_HAS_CUDA) {
    if (options_.compile)
      fused = fuse(current_.segment, SegmentRecorder(options_.limits), options_.compile);
  }
  std::vector<Task>& tasks = fused ? *fused : current_.segment.tasks;
  for (int index = 0; index < std::ssize(tasks); ++index) {
    Work work{std::move(tasks[index])};
    Task& task = work.task;
    if (!fused) task.origin = index;
    for (const int part : task.group ? task.group->tasks : std::vector{task.origin})
      work.parts.push_back(current_.origins[part]);
    task.form = nullptr;
    current_.from.work.push_back(std::move(work));
  }
  for (Work& work : current_.after_checks) {
    const auto [step, index] = work.parts.front();
    const auto& [call, buffers] = current_.from.calls[step];
    for (const Launch& launch : call->outcome->work.tasks[index].launches)
      work.task.launches.push_back(relocated(launch, buffers, step));
    current_.from.work.push_back(std::move(work));
  }
}

// A scatter writes nothing if it or an earlier launch finds a fault. So its log is needed only if
// something can fail after it.
void OpenSegment::place_logs(bool last) {
  std::vector<Work>& work = current_.from.work;
  bool restores = false;
  for (Log& log : logs_) {
    const UndoLog buffers{log.log->id, log.state.lock()->id};
    const int task = std::exchange(log.task, -1);
    if (task < 0) {
      current_.from.earlier_logs.push_back(buffers);
      restores |= current_.has_checks;
      continue;
    }
    const auto save =
        std::ranges::find_if(work, [&](const Work& other) { return other.task.origin == task; });
    const auto may_fail = [&](const Work& later) {
      return later.task.steps != save->task.steps &&
             (later.task.may_fault || later.task.launches.front().foreign);
    };
    if (last && std::none_of(save, work.end(), may_fail)) {
      work.erase(save);
    } else {
      save->saves = buffers;
      restores = true;
    }
  }
  current_.from.restores_state = last && restores;
}

void OpenSegment::list_buffers(const std::vector<bool>& held) {
  SegmentTemplate& from = current_.from;
  std::vector<bool> used = held;
  for (Work& work : from.work) {
    for (const Launch& launch : work.task.launches)
      for (const Launch::Use& use : launch.uses)
        if (use.ref) used[use.ref.buffer] = true;
    if (!work.task.group) work.task.launches.clear();
  }
  for (const SegmentTemplate::Readback& readback : from.readbacks)
    if (readback.buffer >= 0) used[readback.buffer] = true;
  for (const auto& [log, state] : from.earlier_logs) used[log] = used[state] = true;

  from.buffer_count = static_cast<int32_t>(used.size());
  for (int32_t id = Segment::kStateBuffer + 1; id < from.buffer_count; ++id) {
    if (!used[id]) continue;
    BufferSpec& spec = current_.segment.buffers[id];
    const bool separate = options_.separate_buffers && spec.home == Home::kScratch;
    if (separate) {
      keep(bindings_.take());
      spec.home = Home::kBound;
      spec.binding = *current_.leases.back();
    }
    from.buffers.push_back({id, std::move(spec), current_.sources[id], held[id] || separate});
  }
}

}  // namespace winnow
