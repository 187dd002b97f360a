#include "backend/trace/tracer.h"

#include <algorithm>

#include "backend/trace/deliver.h"
#include "backend/trace/describe_segment.h"
#include "backend/trace/size_arithmetic.h"
#include "core/elements.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/run_values.h"

namespace winnow {
namespace {

using Home = BufferSpec::Home;

}  // namespace

Tracer::Tracer(const TraceSetup& setup)
    : setup_(setup), builder_(setup.device, setup.tuning, setup.memory_limit) {}

DeviceTensor Tracer::on_device(Slot& slot, ValueId id) {
  if (!slot.remote) {
    const Tensor& tensor = slot.host->tensor();
    BufferSpec spec{.bytes = tensor.bytes(), .name = setup_.program.name(id)};
    const auto weight = setup_.weights.find(id);
    if (weight != setup_.weights.end()) {
      spec.home = Home::kOwn;
      spec.memory = weight->second;
    } else if (slot.varies && slot.input >= 0) {
      spec.input = slot.input;
    } else {
      spec.contents = tensor;
      if (slot.varies) depend_on_data();
    }
    auto buffer = std::make_shared<Buffer>(Buffer{spec, spec.home == Home::kArena});
    slot.remote = track({tensor.type(), to_shape(tensor.extents()), std::move(buffer)});
  }
  Remote& remote = *slot.remote;
  if constexpr (WINNOW_HAS_CUDA) {
    if (!remote.buffer) {
      const DeviceRef out = builder_.scratch(capacity_bytes(remote.type, remote.shape));
      launch_fusable({SizesPlan{*remote.sizes}, remote.type, {}, out}, builder_);
      builder_.keep();
      remote.buffer = builder_.buffer_of(out);
    }
  }
  return {remote.type, remote.shape, builder_.ref_of(remote)};
}

std::shared_ptr<Remote> Tracer::track(Remote remote) {
  auto shared = std::make_shared<Remote>(std::move(remote));
  if (shared->sizes || !is_known(shared->shape)) unresolved_.push_back(shared);
  return shared;
}

void Tracer::settle(Slot& slot) {
  if (slot.host || !slot.remote) return;
  const Remote& remote = *slot.remote;
  if (!remote.sizes || !is_known(*remote.sizes)) return;
  slot = {make_size_tensor(remote.type, to_extents(remote.shape), to_extents(*remote.sizes))};
}

Result Tracer::request(const Wanted& wanted) {
  const Slot& slot = *wanted.slot;
  if (slot.host) return {.known = slot.host};
  const Remote& remote = *slot.remote;
  Result result{.type = remote.type, .shape = remote.shape, .sizes = remote.sizes};
  const int64_t bytes = capacity_bytes(remote.type, remote.shape);
  if (remote.sizes || bytes == 0) return result;

  Download download{builder_.ref_of(remote), bytes,
                    wanted.id == kNoValue ? "" : std::string_view(setup_.program.name(wanted.id))};
  if constexpr (WINNOW_HAS_CUDA) {
    const std::optional<Dim> actual = actual_bytes(remote.type, remote.shape);
    if (actual && !actual->is_known() && bytes > tuning("max_packed_download_bytes")) {
      const DeviceRef mapped = builder_.add_buffer({.bytes = bytes, .home = Home::kPinned});
      launch_copy_prefix(*actual, download.from, mapped, builder_);
      download.from = mapped;
    }
  }
  result.download = builder_.add_download(download);
  return result;
}

std::vector<Result> Tracer::request(std::span<const Wanted> wanted) {
  std::vector<Result> results;
  for (const Wanted& value : wanted) results.push_back(request(value));
  return results;
}

void Tracer::expect_may_block(std::string_view reason) const {
  if (!setup_.may_block) throw invalid("the run would have to block, because {}", reason);
}

void Tracer::fetch(std::span<const Wanted> wanted, const Step* step, std::string_view reason) {
  expect_may_block(reason);
  replayable_ = false;
  builder_.begin(nullptr);
  Replay segment{.outputs = request(wanted)};
  builder_.end();
  segment.schedule = seal(step, reason, false);
  if (planning()) {
    use_stand_ins(wanted);
  } else {
    execute(segment, wanted);
  }
  unresolved_.clear();
}

Replay Tracer::finish(std::span<const Wanted> outputs, std::span<const Destination> destinations) {
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    const std::optional<Value>& host = outputs[i].slot->host;
    if (host && (host->kind() != ValueKind::kTensor || host->tensor().type() == DType::kString))
      throw invalid("output '{}' ({}) cannot be on the GPU: use run()",
                    setup_.program.name(outputs[i].id), describe(*host));
  }
  builder_.begin(nullptr);
  Replay replay{.outputs = destinations.empty() ? request(outputs)
                                                : deliver_outputs(outputs, destinations, *this)};
  builder_.end();
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (replay.outputs[i].known && outputs[i].slot->varies) depend_on_data();
  replay.schedule = seal(nullptr, "the outputs are needed", true);
  replay.reusable = replayable_ && replay.schedule && !setup_.separate_buffers;
  replay.stats = setup_.stats;
  return replay;
}

std::shared_ptr<const Schedule> Tracer::seal(const Step* waiter, std::string_view reason,
                                             bool last) {
  if (builder_.idle()) return nullptr;
  const auto allocate = [&](int64_t bytes) {
    return planning() ? nullptr : setup_.queue->allocate(bytes, setup_.separate_buffers);
  };
  Segment segment = builder_.take(allocate, last);
  if constexpr (WINNOW_HAS_CUDA) {
    if (auto fused = setup_.compile ? fuse(segment, builder_, setup_.compile) : std::nullopt)
      segment.tasks = std::move(*fused);
  }
  for (BufferSpec& buffer : segment.buffers) {
    if (!setup_.separate_buffers || buffer.home != Home::kArena) continue;
    buffer.home = Home::kOwn;
    buffer.memory = allocate(buffer.bytes);
  }
  auto schedule = std::make_shared<Schedule>(make_schedule(std::move(segment)));
  setup_.stats.launches += schedule->launch_count();
  ++setup_.stats.waits;
  if (setup_.plan != nullptr)
    setup_.plan->segments.push_back(describe_segment(*schedule, waiter, reason));
  return schedule;
}

void Tracer::execute(const Replay& replay, std::span<const Wanted> wanted) {
  const Submission submission(replay, *setup_.queue, setup_.inputs, setup_.bindings, false);
  const RunState state = submission.wait();
  for (std::size_t i = 0; i < wanted.size(); ++i)
    wanted[i].slot->host = submission.collect(replay.outputs[i], state, setup_.host_memory);
  for (const std::weak_ptr<Remote>& tracked : unresolved_) {
    const std::shared_ptr<Remote> remote = tracked.lock();
    if (!remote) continue;
    remote->shape = to_shape(evaluate(remote->shape, state));
    if (remote->sizes) remote->sizes = to_shape(evaluate(*remote->sizes, state));
  }
}

void Tracer::use_stand_ins(std::span<const Wanted> wanted) {
  const auto stand_in = [](const Remote& remote) -> const Tensor& {
    if (!remote.stand_in) throw NoStandIn{};
    return *remote.stand_in;
  };
  for (const Wanted& value : wanted)
    if (!value.slot->host) value.slot->host = stand_in(*value.slot->remote);
  for (const std::weak_ptr<Remote>& tracked : unresolved_) {
    const std::shared_ptr<Remote> remote = tracked.lock();
    if (!remote) continue;
    remote->shape = to_shape(stand_in(*remote).extents());
    if (remote->sizes) remote->sizes = to_shape(to_int64s(stand_in(*remote)));
  }
}

}  // namespace winnow
