// Turns a request into GPU work: from the cache, or else by tracing the program.
#pragma once

#include "backend/session/context_pool.h"
#include "backend/session/plan_cache.h"
#include "backend/session/request.h"
#include "backend/trace/tracer.h"

namespace winnow {

class GpuPlanner {
 public:
  // Uploads the weights. Without a `gpu` it can only describe plans.
  GpuPlanner(const Program& program, const SessionOptions& options, Gpu* gpu);

  // Does all of the run up to its last segment, and leaves that in `context.replay`.
  void prepare(Request& request, Context& context);

  // Puts that segment on the context's queue. `outputs` are the bindings that follow the inputs'.
  Submission submit(Request& request, Context& context, std::span<void* const> outputs = {}) const;

  // Fills `request.plan`, and launches nothing.
  void describe(Request& request);

  void forget_plans() { plans_.clear(); }

 private:
  Replay trace(Request& request, Frame& frame, Queue* queue);
  std::vector<Destination> place_inputs(const Request& request, Frame& frame) const;
  bool is_keyed(const Request& request, std::size_t input) const;
  std::string plan_key(const Request& request) const;
  void log(LogLevel level, std::string_view message) const;

  const Program& program_;
  const SessionOptions& options_;
  Gpu* gpu_;
  const Weights weights_;
  const TuningValues tuning_;
  const CompileKernels compile_;
  PlanCache plans_;
};

}  // namespace winnow
