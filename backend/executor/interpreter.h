// Walks a program for one run. Without a tracer every node runs on the CPU.
#pragma once

#include <span>
#include <vector>

#include "backend/executor/cpu_call.h"
#include "backend/executor/slot.h"

namespace winnow {

class Interpreter;
class Placer;

inline constexpr std::string_view kCpuDeviceReason = "the device is the CPU";

// Sees each node that a run visits, subgraphs included. A replayed run visits none.
class StepObserver {
 public:
  // With its inputs in their slots. True says that the observer has set its outputs instead.
  virtual bool takes_over(const Step&, Interpreter&) { return false; }

  virtual void ran(const Step&, Place, std::string_view /*reason*/) {}

  // With its outputs in their slots, where they may be fetched or replaced.
  virtual void finished(const Step&, Interpreter&) {}

 protected:
  ~StepObserver() = default;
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

  void place_with(Placer* placer) { placer_ = placer; }
  void observe_with(StepObserver* observer) { observer_ = observer; }

  const Program& program() const { return program_; }
  const CpuResources& cpu() const { return cpu_; }
  RunStats& stats() { return stats_; }
  Placer* placer() { return placer_; }

  // Runs the steps. The block's inputs must have been set, and its leftovers stay.
  void run(const Block& block);

  // Runs a subgraph and gives its outputs.
  std::vector<Slot> call(const Block& body, std::vector<Slot> inputs);

  // A constant's slot is filled on first use.
  Slot& slot(ValueId id);

  // Null where the value has not been computed yet.
  const Slot* peek(ValueId id) const;

  // Empties the slots that no step does.
  void release(std::span<const ValueId> values);

  // Brings values to the host, where `step` needs them for the given reason.
  void fetch(std::span<Slot* const> slots, const Step& step, std::string_view reason);

  void set_outputs(const Step& step, std::span<Slot> outputs);

  void report(const Step& step, Place place, std::string_view reason) {
    if (observer_ != nullptr) observer_->ran(step, place, reason);
  }

 private:
  void run_step(const Step& step);
  void run_on_cpu(const Step& step);

  const Program& program_;
  Frame& frame_;
  const CpuResources& cpu_;
  RunStats& stats_;
  Placer* placer_ = nullptr;
  StepObserver* observer_ = nullptr;
};

// Whether a value is a tensor whose elements nothing else refers to.
inline bool is_sole_owner(const Value& value) {
  return value.kind() == ValueKind::kTensor && value.tensor().owner().use_count() == 1;
}

}  // namespace winnow
