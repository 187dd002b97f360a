// Finds a request its steps: in a cached trace, or else from a shape program, or else by tracing.
#pragma once

#include "backend/runtime/gpu.h"
#include "backend/session/trace_cache.h"
#include "backend/trace/trace_builder.h"

namespace winnow {

// Where a run has been. It is kept between runs only for its memory.
struct TracePath {
  struct Stretch {
    std::shared_ptr<const Trace> trace;
    std::size_t steps;  // How many of its first ones the run did.
  };

  std::vector<Stretch> stretches;
  std::string key;  // Of the trace that it needs next.
};

class GpuExecutor {
 public:
  // Uploads the weights. Without a `gpu` it can only describe runs.
  GpuExecutor(const Program& program, const SessionOptions& options, Gpu* gpu);

  void run(Request& request, TracePath& path, Runner& runner);

  // Traces for a runner that launches nothing.
  void describe(const Request& request, Runner& runner) const;

  void forget_traces() { cache_.clear(); }

 private:
  bool replay(TracePath& path, Runner& runner, std::exception_ptr& failure);
  bool run_shape_programs(std::string_view class_key, std::span<const Facts> inputs,
                          const Request& request, TraceWriter& writer);
  std::shared_ptr<const ShapeProgram> trace(const Request& request, std::span<const Facts> inputs,
                                            const CompileKernels& compile,
                                            TraceWriter& writer) const;
  std::vector<Facts> facts_of_inputs(const Request& request) const;

  const Program& program_;
  const SessionOptions& options_;
  const Weights weights_;
  const TuningValues tuning_;
  const LaunchLimits limits_;
  const CompileKernels compile_;
  TraceCache cache_;
};

}  // namespace winnow
