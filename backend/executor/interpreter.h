// Walks a program. It runs each node on the CPU, unless a delegate takes the nodes.
#pragma once

#include <span>
#include <vector>

#include "backend/executor/cpu_call.h"
#include "backend/executor/slot.h"

namespace winnow {

class Interpreter;

inline constexpr std::string_view kCpuDeviceReason = "the device is the CPU";

// Sees each node that the interpreter visits, subgraphs included.
class StepObserver {
 public:
  // With its inputs in their slots. True says that the observer has set its outputs instead.
  virtual bool takes_over(const Step&, Interpreter&) { return false; }

  virtual void ran(const Step&, Place, std::string_view /*reason*/) {}

  // With its outputs in their slots, where they may be revealed or replaced.
  virtual void finished(const Step&, Interpreter&) {}

 protected:
  ~StepObserver() = default;
};

// Takes every node but If, Loop and Scan, whose bodies the interpreter walks for it. The functions
// are the interpreter's own, of the same names.
class Delegate {
 public:
  virtual void run(const Step& step) = 0;
  virtual Slot apply(const std::shared_ptr<const Step>& helper, std::span<Slot> inputs,
                     const Step& owner) = 0;
  virtual Tensor read(Slot& slot, const Step& reader, std::string_view what) = 0;
  virtual Value outline(Slot& slot, const Step& reader) = 0;
  virtual const Value& reveal(Slot& slot, const Step& reader) = 0;
  virtual void replace(Slot& slot, const Value& value) = 0;

 protected:
  ~Delegate() = default;
};

// The values of a run, by id. It is kept between runs only for its memory.
struct Frame {
  std::vector<Slot> slots;
  std::vector<const Value*> arguments;
  std::vector<Value> results;
};

class Interpreter {
 public:
  Interpreter(const Program& program, Frame& frame, const CpuResources& cpu, RunStats& stats);

  void delegate_to(Delegate* delegate) { delegate_ = delegate; }
  void observe_with(StepObserver* observer) { observer_ = observer; }

  const Program& program() const { return program_; }
  const CpuResources& cpu() const { return cpu_; }

  // Runs the steps. The block's inputs must have been set, and its leftovers stay.
  void run(const Block& block);

  // Runs a subgraph and gives its outputs.
  std::vector<Slot> call(const Block& body, std::vector<Slot> inputs);

  // A constant's slot is filled on first use.
  Slot& slot(ValueId id);

  // Null where the value has not been computed yet.
  Slot* peek(ValueId id);

  // Empties the slots that no step does.
  void release(std::span<const ValueId> values);

  void set_outputs(const Step& step, std::span<Slot> outputs);

  void report(const Step& step, Place place, std::string_view reason) {
    if (observer_ != nullptr) observer_->ran(step, place, reason);
  }

  // Control flow looks at values only through these three, so that a trace can guard on them.

  // Runs a helper step, which has one output, as part of the work of `owner`.
  Slot apply(const std::shared_ptr<const Step>& helper, std::span<Slot> inputs, const Step& owner);

  // A tensor's elements. `what` names it for plans, as in "condition".
  Tensor read(Slot& slot, const Step& reader, std::string_view what);

  // The value's kind, and a tensor's type and extents. Its elements may be absent.
  Value outline(Slot& slot, const Step& reader);

  // For observers: puts this run's value in `slot.host`, or changes it for the nodes that follow.
  void reveal(Slot& slot, const Step& reader);
  void replace(Slot& slot, const Value& value);

 private:
  void run_step(const Step& step);
  void run_on_cpu(const Step& step);

  const Program& program_;
  Frame& frame_;
  const CpuResources& cpu_;
  RunStats& stats_;
  Delegate* delegate_ = nullptr;
  StepObserver* observer_ = nullptr;
};

// Whether a value is a tensor whose elements nothing else refers to.
inline bool is_sole_owner(const Value& value) {
  return value.kind() == ValueKind::kTensor && value.tensor().owner().use_count() == 1;
}

}  // namespace winnow
