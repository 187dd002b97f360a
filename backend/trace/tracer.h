// The GPU's side of one run. Nodes are recorded, not launched; only when the host needs something
// from the device is the recorded segment laid out, enqueued and waited for.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "backend/executor/program.h"
#include "backend/runtime/gpu.h"
#include "backend/schedule/fuse.h"
#include "backend/schedule/segment_builder.h"
#include "backend/trace/replay.h"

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
  CompileKernels compile;  // Empty where nothing is to be fused.

  // Null when only planning: then nothing is launched, and the CPU's results stand in.
  Queue* queue;

  bool may_block;  // Otherwise a CPU node or a wait before the end is an error.

  std::span<const Tensor* const> inputs;  // The run's host tensors, by position.
  std::span<void* const> bindings;
  RunStats& stats;
  Plan* plan;  // If not null, gets each segment.
};

// A value that has to leave the device.
struct Wanted {
  Slot* slot;
  ValueId id = kNoValue;
};

// Where in device memory an output goes, as entries of the run's bindings.
struct Destination {
  int binding;
  int extents_binding;  // For its actual shape, if that depends on the data.
  int alignment;
  std::shared_ptr<Buffer> input;  // The input whose memory it replaces, if any.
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

  // Ends the trace with the model's outputs, and gives the last segment, not yet launched. They
  // go to the host, or with `destinations` to device memory.
  Replay finish(std::span<const Wanted> outputs, std::span<const Destination> destinations);

  // Notes that the host has used data that is not part of the plan's key.
  void depend_on_data() { replayable_ = false; }

  // Throws if the run must not block, which it would for this reason.
  void expect_may_block(std::string_view reason) const;

 private:
  std::vector<Result> request(std::span<const Wanted> wanted);
  Result request(const Wanted& wanted);
  std::shared_ptr<const Schedule> seal(const Step* waiter, std::string_view reason, bool last);
  void execute(const Replay& replay, std::span<const Wanted> wanted);
  void use_stand_ins(std::span<const Wanted> wanted);

  TraceSetup setup_;
  SegmentBuilder builder_;
  std::vector<std::weak_ptr<Remote>> unresolved_;
  bool replayable_ = true;
};

}  // namespace winnow
