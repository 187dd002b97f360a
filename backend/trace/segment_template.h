// A fused segment with its lengths left open: which launches it has, over which buffers.
#pragma once

#include "backend/trace/trace.h"
#include "backend/trace/valuation.h"

namespace winnow {

// What gives a buffer its size and contents: a value that it was made for, or else a call.
struct BufferSource {
  Symbol value;
  std::shared_ptr<const Call> call;
  int32_t buffer = -1;  // Among the call's own.
};

struct SegmentTemplate {
  struct PlacedCall {
    std::shared_ptr<const Call> call;
    std::vector<int32_t> buffers;  // The segment's, for each of the call's.
  };

  // A call's index is also its step number.
  struct CallTask {
    int call;
    int task;
  };

  // A call's task as it is, or else a generated kernel that computes several.
  struct Work {
    Task task;  // With a launch only for a generated kernel.
    std::vector<CallTask> parts;
    std::optional<UndoLog> saves;
  };

  struct UsedBuffer {
    int32_t id;
    BufferSpec spec;
    BufferSource source;
    bool is_held = false;  // Whether its binding gets memory as the segment starts.
  };

  struct Readback {
    int host_register;
    Symbol value;
    int32_t buffer;  // -1 where its elements are sizes.
    std::string_view name;
  };

  int32_t buffer_count = 0;
  std::vector<UsedBuffer> buffers;
  std::vector<PlacedCall> calls;
  std::vector<NodeName> steps;
  std::vector<Work> work;
  std::vector<Readback> readbacks;

  std::vector<UndoLog> earlier_logs;
  bool restores_state = false;  // Whether it ends by applying the logs, if there was a fault.

  std::optional<std::vector<Symbol>> deliveries;
  const Node* waiter = nullptr;
  std::string wait_reason;
};

// Null where a generated kernel cannot take these lengths.
std::shared_ptr<const GpuStep> instantiate(const SegmentTemplate& segment, const Valuation& lengths,
                                           const LaunchLimits& limits);

}  // namespace winnow
