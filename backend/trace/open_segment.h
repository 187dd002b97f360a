#pragma once

#include "backend/schedule/fuse.h"
#include "backend/trace/traced.h"

namespace winnow {

// Gathers the work of calls, until the host needs something from the device.
class OpenSegment {
 public:
  struct Options {
    const LaunchLimits& limits;
    const CompileKernels& compile;  // Empty where nothing is to be fused.
    bool separate_buffers;
  };

  enum class Order : uint8_t {
    kAsRecorded,
    kAfterChecks,  // For a write to the caller's state, which must not start before the last check.
  };

  OpenSegment(const Options& options, Numbering& bindings)
      : options_(options), bindings_(bindings) {}

  // Gives the buffer of each result. The operands that the call takes must have theirs.
  std::vector<std::shared_ptr<Buffer>> add(const std::shared_ptr<const Call>& call,
                                           TracedOperands operands, NodeName node, Order order);

  void add_readback(const Traced& value, int host_register, std::string_view name);

  // Keeps a register or a binding until the segment has been written.
  void keep(Lease lease) { current_.leases.push_back(std::move(lease)); }

  // Has the kernels that write a buffer write the caller's memory instead, if they alone do.
  bool rebind(Buffer& buffer, int binding);

  int next_count() const { return static_cast<int>(current_.segment.count_steps.size()); }
  bool has_checks() const { return current_.has_checks; }
  bool is_empty() const {
    return current_.segment.tasks.empty() && current_.from.readbacks.empty();
  }

  // Whether it should be run now, since unrolling a long loop has made it large.
  bool is_full() const;

  struct Closed {
    std::shared_ptr<SegmentTemplate> segment;
    std::vector<Lease> leases;
  };

  // Fuses it and starts another. Unless it is the run's `last`, each buffer that a value still
  // holds gets a binding.
  Closed close(bool last);

 private:
  // What undoes one write to the caller's state.
  struct Log {
    std::shared_ptr<Buffer> log;
    std::weak_ptr<Buffer> state;
    int task;  // The one that saves it, or -1 if an earlier segment did.
  };

  struct Contents {
    Contents() : sources(1), buffers(1) {}

    Segment segment;
    SegmentTemplate from;
    std::vector<SegmentTemplate::CallTask> origins;  // Of the segment's tasks.
    std::vector<SegmentTemplate::Work> after_checks;
    std::vector<BufferSource> sources;
    std::vector<std::weak_ptr<Buffer>> buffers;
    std::vector<Lease> leases;
    bool has_checks = false;
  };

  int32_t enlist(const std::shared_ptr<Buffer>& buffer);
  int32_t add_buffer(BufferSpec spec, BufferSource source);
  void add_tasks(const Outcome& outcome, std::span<const int32_t> buffers, bool has_node,
                 Order order);
  std::vector<bool> hold_survivors();
  void arrange_work();
  void place_logs(bool last);
  void list_buffers(const std::vector<bool>& held);

  Options options_;
  Numbering& bindings_;
  Contents current_;
  std::vector<Log> logs_;  // Of the whole run.
};

}  // namespace winnow
