#pragma once

#include "benchmarks/harness/workload.h"
#include "winnow/session.h"

namespace winnow::benchmarks {

// winnow on one workload, which must outlive it. On a GPU, inputs and outputs stay on the device.
class Runner {
 public:
  // `options.tuning` goes before the workload's own.
  Runner(Workload& workload, SessionOptions options);

  // On a GPU it only enqueues.
  void run();

  // Warms up, and throws std::runtime_error unless a warm run gives what the reference kernels do.
  void check();

  std::vector<Tensor> outputs() const;
  const Session& session() const { return session_; }

 private:
  void upload();

  Workload& workload_;
  Session session_;
  std::vector<Value> host_outputs_;
  std::vector<Feed> feeds_;
  std::vector<std::shared_ptr<void>> output_memory_;
  EnqueueOptions enqueue_options_;
  std::optional<PendingRun> pending_;
};

}  // namespace winnow::benchmarks
