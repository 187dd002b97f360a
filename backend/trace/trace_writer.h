#pragma once

#include <exception>

#include "backend/trace/runner.h"

namespace winnow {

// Takes the steps of a run that no cached trace has finished, runs them and keeps them as a new
// one.
//
// A shape program or the tracer gives all the steps from the run's start. Given the same guards
// they give the same steps, whatever else the process is doing, so those that the run has already
// done are skipped. That lets one take over from a cached trace, or from another, at any point.
class TraceWriter {
 public:
  explicit TraceWriter(Runner& runner) : runner_(runner) {}

  Runner& runner() { return runner_; }

  // Notes steps that a cached trace has done.
  void skip(std::span<const TraceStep> done);

  // Notes that the next step, which overtakes checks, has failed. Only the tracer can finish then.
  void fail(std::exception_ptr error) { failure_ = std::move(error); }
  bool has_failed() const { return failure_ != nullptr; }

  // Goes back to the run's start. Nothing takes over from the `last` to do so.
  void rewind(bool last);

  // False after it has had to call fail().
  bool add(TraceStep step);

  // Adds the guard that holds for this run. The result lasts until the next call.
  const Guard& add_guard(Guard::Kind kind, std::vector<int> items);

  // Nothing where they were too many to keep, as for a long loop.
  std::optional<std::vector<TraceStep>> take_steps();

 private:
  void keep(TraceStep step);

  Runner& runner_;
  int64_t done_ = 0;
  int64_t position_ = 0;
  std::vector<Guard> guards_;  // Of the steps that are done, in order.
  std::size_t next_guard_ = 0;
  std::exception_ptr failure_;
  bool is_last_ = false;
  std::optional<std::vector<TraceStep>> steps_{std::in_place};
};

}  // namespace winnow
