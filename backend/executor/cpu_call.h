#pragma once

#include <limits>
#include <span>

#include "allocator/host_pool.h"
#include "backend/executor/program.h"
#include "winnow/session.h"

namespace winnow {

// What the CPU kernels of one run share.
struct CpuResources {
  ThreadPool& threads;
  HostPool& memory;
  const RunOptions& run;
  bool reference_kernels;
  int max_rank;

  void check_cancelled() const;
  void check_rank(std::size_t rank) const;
};

struct CpuArguments {
  std::span<const Value* const> inputs;  // Null where one is left out.
  std::span<Value> outputs;
  uint32_t overwritable = 0;  // A bit for each input.
  int64_t max_allocation = std::numeric_limits<int64_t>::max();
  std::span<const ValueId> model_outputs;  // These may go straight to `RunOptions::outputs`.
};

// Runs a step's CPU kernel.
void call_cpu(const Step& step, const CpuResources& resources, const CpuArguments& arguments);

// The same, for a node that is only worth running if it is small: nothing if one of its tensors
// would take more than `max_bytes`.
std::optional<std::vector<Value>> fold_on_cpu(const Step& step, const CpuResources& resources,
                                              std::span<const Value* const> inputs,
                                              int64_t max_bytes);

}  // namespace winnow
