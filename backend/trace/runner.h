#pragma once

#include "backend/trace/facts.h"
#include "backend/trace/trace.h"

namespace winnow {

// Holds one run's registers and bindings, and does the steps of its trace.
class Runner {
 public:
  virtual void run(const CpuStep& step) = 0;
  virtual void run(const std::shared_ptr<const GpuStep>& step) = 0;
  virtual void run(const Release& step) = 0;
  virtual void run(const Finish& step) = 0;

  // What guards look at.
  virtual const Value& value(int host_register) const = 0;
  virtual int64_t count(int slot) const = 0;

  // For an observer that replaces a value.
  virtual void set_value(int host_register, Value value) = 0;

  // A runner that launches nothing is given each GPU node as a CPU step, with the facts of its
  // results, so that it has something to stand in for readbacks and counts. That may fail.
  virtual bool wants_stand_ins() const { return false; }
  virtual void compute_stand_ins(const CpuStep&, std::span<const Facts> /*results*/) {}
  virtual bool can_read_back(int /*host_register*/) const { return true; }

 protected:
  ~Runner() = default;
};

// Any step but a guard.
void run_step(const TraceStep& step, Runner& runner);

// Whether an error of this step must give way to one that the GPU is yet to find.
bool overtakes_checks(const TraceStep& step);

bool holds(const Guard& guard, const Runner& runner);

// The guard that holds for this run.
Guard observe(Guard::Kind kind, std::vector<int> items, const Runner& runner);

}  // namespace winnow
