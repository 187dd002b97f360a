// The GPU's side of one run. Nodes are recorded, not launched; only when the host needs something
// from the device is the recorded segment laid out, enqueued and waited for.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "backend/executor/program.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/replay.h"
#include "backend/gpu/segment_builder.h"

namespace winnow {

using Weights = std::unordered_map<ValueId, DeviceMemory>;

struct TraceSetup {
  const Program& program;
  const Weights& weights;
  const DeviceTraits& device;
  const TuningValues& tuning;
  int64_t memory_limit;
  HostPool& host_memory;
  bool separate_buffers;

  // Null when only planning: then nothing is launched, and the CPU's results stand in.
  Queue* queue;

  std::span<const Tensor* const> inputs;  // The run's host tensors, by position.
  std::span<void* const> bindings;
  RunStats& stats;
  Plan* plan;  // If not null, gets each segment.
};

// A value that the host needs, with its name for plans.
struct Wanted {
  Slot* slot;
  std::string_view name;
};

// Thrown while planning, where a value is needed that the CPU could not compute.
struct NoStandIn {};

class Tracer {
 public:
  explicit Tracer(const TraceSetup& setup);

  SegmentBuilder& builder() { return builder_; }
  bool planning() const { return setup_.queue == nullptr; }
  int64_t tuning(std::string_view name) const { return setup_.tuning[name]; }

  // The slot's tensor on the device, after recording its upload if need be. Inside a step only.
  DeviceTensor on_device(Slot& slot, ValueId id);

  // Registers a value whose Dims must be resolved at the next wait.
  std::shared_ptr<Remote> track(Remote remote);

  // Moves a tensor of sizes to the host if they have all become known.
  static void settle(Slot& slot);

  // Brings the values to the host and makes every size known. It waits only if it has to.
  void fetch(std::span<const Wanted> wanted, const Step* step, std::string_view reason);

  // The same for the model's outputs. Gives a schedule only if later runs may replay it.
  Replay finish(std::span<const Wanted> outputs);

  // Notes that the host has used data that is not part of the plan's key.
  void depend_on_data() { replayable_ = false; }

 private:
  Result request(const Wanted& wanted);
  Replay flush(std::span<const Wanted> wanted, const Step* step, std::string_view reason, bool last);
  void execute(const Replay& replay, std::span<const Wanted> wanted);
  void use_stand_ins(std::span<const Wanted> wanted);

  TraceSetup setup_;
  SegmentBuilder builder_;
  std::vector<std::weak_ptr<Remote>> unresolved_;
  bool replayable_ = true;
};

}  // namespace winnow
