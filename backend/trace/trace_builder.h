// What the tracer writes with. Each thing that it does goes into a shape program, and each step of
// that goes to the trace's writer at once, so that the run keeps pace and guards have their
// answers.
#pragma once

#include <deque>
#include <map>

#include "backend/trace/open_segment.h"
#include "backend/trace/shape_program.h"

namespace winnow {

// The constants that are on the device for good, by where their elements lie on the host.
using Weights = std::map<std::pair<const void*, int64_t>, DeviceMemory>;

// The same for all of a session's runs.
struct TraceSetup {
  const Program& program;
  const Weights& weights;
  OpenSegment::Options segments;
};

class TraceBuilder {
 public:
  // Unless it `may_block`, a wait before the end is an error.
  TraceBuilder(const TraceSetup& setup, const CpuResources& cpu, BindingTable bindings,
               bool may_block, TraceWriter& writer);

  OpenSegment& segment() { return segment_; }
  Runner& runner() { return writer_.runner(); }

  // In order.
  std::shared_ptr<Traced> add_input(const Facts& facts, bool on_device, bool is_state);

  std::shared_ptr<Traced> add_constant(const Value& value);
  std::shared_ptr<Traced> add_data(const Value& value);

  // Evaluates a call, or finds that an earlier one was equal. `step` is null for the executor's
  // own.
  std::shared_ptr<const Call> call(std::shared_ptr<const Step> step, CallTerms terms,
                                   TracedOperands operands);

  // For a call whose count is a sum: the same call on the count of an equal sum, if there is one.
  std::shared_ptr<const Call> share_count(std::shared_ptr<const Call> sum, TracedOperands operands);

  // Takes in a call that is done: its work joins the segment. `node` may be null.
  TracedResults accept(const std::shared_ptr<const Call>& call, TracedOperands operands,
                       const Node* node,
                       OpenSegment::Order order = OpenSegment::Order::kAsRecorded);

  // Both of those, for the executor's own work.
  std::shared_ptr<Traced> apply(CallTerms terms, Traced& operand,
                                OpenSegment::Order order = OpenSegment::Order::kAsRecorded);

  // Its operands must be on the host, or for their shapes be free of counts.
  TracedResults run_on_cpu(std::shared_ptr<const Step> step, const Node& owner,
                           TracedOperands operands);

  void put_on_device(Traced& value);

  // Whether the value has the property, which the shape program then relies on.
  bool ask(const Traced& value, Requirement::Property property, int64_t elements = 0);

  // Runs the segment, brings the values to the host, and makes every size known.
  void wait(TracedOperands values, const Node* waiter, std::string_view reason);

  // Makes values that are on the host known, behind a guard.
  void learn(TracedOperands values);

  void expect_may_block(std::string_view reason) const;

  // Ends the trace, with outputs that go to the host, or that have been `delivered` on the device.
  // Gives the shape program, unless it grew too long to keep.
  std::shared_ptr<const ShapeProgram> finish(TracedOperands outputs, bool delivered,
                                             int64_t gpu_nodes);

 private:
  Symbol add_symbol(std::shared_ptr<const Facts> facts);
  void add_instruction(ShapeProgram::Instruction instruction);
  void add_releases();
  int register_of(Traced& value);
  void add_readbacks(TracedOperands values);
  void close_segment(bool last, FunctionRef<void(SegmentTemplate&)> describe);
  void resolve_counts();
  void observe(Guard::Kind kind, std::vector<int> items, TracedOperands values);
  void stand_in(const Call& call, TracedOperands operands, const TracedResults& results);

  const TraceSetup& setup_;
  const CpuResources& cpu_;
  const bool may_block_;
  TraceWriter& writer_;
  Numbering registers_;
  Numbering bindings_;
  OpenSegment segment_;

  ShapeProgram program_;
  bool is_too_long_ = false;
  std::vector<std::weak_ptr<Traced>> unresolved_;
  std::vector<std::shared_ptr<const Call>>
      sums_;  // Of the open segment, each with a count of its own.
  std::map<int, std::deque<std::shared_ptr<const Call>>> recent_calls_;  // By Step::operation.
};

}  // namespace winnow
