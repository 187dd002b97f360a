// A trace is what a run does, as plain data: made once, shared by all contexts and never changed.
// It names host values by register, and device buffers that outlive a segment by binding.
#pragma once

#include <variant>

#include "backend/executor/program.h"
#include "backend/schedule/schedule.h"

namespace winnow {

// A run's first registers are its inputs. Its first bindings are its inputs' addresses, then its
// device outputs', and then those of their extents.
struct BindingTable {
  int inputs = 0;
  int outputs = 0;  // None where they go to the host.

  int output(std::size_t i) const { return inputs + static_cast<int>(i); }
  int extents(std::size_t i) const { return output(outputs + i); }
  int size() const { return inputs + 2 * outputs; }
};

// A host value: one of the run's, or else one that the trace owns.
struct HostOperand {
  int host_register = -1;
  std::optional<Value> value;  // Neither is set for an input that is left out.
};

struct CpuStep {
  std::shared_ptr<const Step> step;
  const Node* owner;  // The step's own node, or for a helper step the node that it serves.
  std::vector<HostOperand> inputs;
  std::vector<int> outputs;  // Registers, or -1.
  uint32_t overwritable = 0;

  // Whether GPU work that is yet to be enqueued checks earlier nodes, whose error would come first.
  bool overtakes_checks = false;

  int64_t folded_bytes = 0;  // Of the inputs that it owns, which are not the model's constants.
};

// A tensor whose shape may depend on the segment's counts.
struct DeviceResult {
  DType type;
  Shape shape;
};

struct GpuStep {
  // A buffer that outlives the segment, and gets its memory first.
  struct Held {
    int binding;
    int64_t bytes;
  };

  struct Readback {
    int host_register;
    DeviceResult result;
    int download;                // Which of the segment's, or -1 where its elements are `sizes`.
    std::optional<Shape> sizes;  // They follow from the counts.
  };

  std::shared_ptr<const Schedule> schedule;
  std::vector<Held> held;
  std::vector<Readback> readbacks;

  // With separate buffers: the downloads of zeroed scratch, which the kernels must have left so.
  std::vector<int> zero_checks;

  // Set for the last segment of a run whose outputs stay on the device. Nobody waits for that.
  std::optional<std::vector<DeviceResult>> deliveries;

  const Node* waiter = nullptr;  // Null at the end of the run.
  std::string wait_reason;
};

// What the steps that follow take for granted. A run that finds otherwise goes on in the trace that
// is cached for its findings, or else traces on from here.
struct Guard {
  enum class Kind : uint8_t {
    kOutlines,  // Of registers.
    kElements,  // Likewise.
    kCounts,    // Of the last segment, as one tensor.
  };

  Kind kind;
  std::vector<int> items;
  std::vector<Value> expected;
};

// What no later step reads.
struct Release {
  std::vector<int> registers;
  std::vector<int> bindings;
};

struct Finish {
  std::vector<HostOperand> outputs;  // Empty where they stay on the device.
  int64_t gpu_nodes = 0;
  int64_t folded_bytes = 0;
};

using TraceStep = std::variant<CpuStep, std::shared_ptr<const GpuStep>, Guard, Release, Finish>;

struct Trace {
  uint64_t id;  // Never given to another trace of the session.
  std::vector<TraceStep> steps;
};

}  // namespace winnow
