// Walks the program over facts, and decides for each node: fold it, record it, or run it on the
// CPU.
#pragma once

#include "backend/executor/interpreter.h"
#include "backend/trace/deliver.h"

namespace winnow {

// All that the tracer is told of a run.
struct TraceRequest {
  const CpuResources& cpu;
  std::span<const Facts> inputs;
  const std::vector<bool>& on_device;                        // Empty if no input is.
  std::optional<std::span<const Destination>> destinations;  // Unset where outputs go to the host.
  bool may_block;
  bool by_size;  // Whether a region of exact ops goes to the GPU only if it has a large input.
  StepObserver* observer;
};

// Gives the writer all the steps of the run. The result is null where they were too many to keep.
std::shared_ptr<const ShapeProgram> trace_run(const TraceSetup& setup, const TraceRequest& request,
                                              TraceWriter& writer);

}  // namespace winnow
