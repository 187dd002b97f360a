#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "winnow/session.h"

namespace winnow {

struct BenchOptions {
  int warm_up = 5;

  // Without `runs`, it runs for `seconds`, and at least ten times.
  std::optional<int> runs;
  double seconds = 1;

  // Off: inputs and outputs stay on the GPU, as with Session::enqueue.
  bool transfers = true;

  // Called before each run, outside its time, with the share of the work that is done.
  std::function<void(double progress, RunOptions&)> before_run;
};

// All times are in milliseconds. Those below are medians over runs of their own, so that
// measuring them does not slow the timed runs.
struct GpuTimes {
  double enqueue = 0;  // On the host: checking, planning, staging and launching.
  double total = 0;    // Between CUDA events, as are the rest.
  double upload = 0;
  double compute = 0;
  double download = 0;
};

struct NodeTime {
  std::vector<std::string> nodes;  // Several where they were fused; none for the run's own work.
  std::vector<std::string> ops;
  std::vector<std::string> kernels;
  Place place = Place::kCpu;
  std::int64_t calls = 0;  // Launches or CPU kernels, in one run.
  double time = 0;         // Of all those calls.
};

struct TraceSpan {
  std::string name;
  std::string detail;  // The kernel or the op.
  Place place = Place::kHost;
  double start = 0;
  double time = 0;
};

struct BenchResult {
  std::vector<double> times;  // Of each timed run, by the host's clock, from call to result.
  RunStats stats;
  std::optional<GpuTimes> gpu;   // None where nothing went to a GPU.
  std::vector<NodeTime> nodes;   // In the order of the run.
  std::vector<TraceSpan> trace;  // Of one run.
};

WINNOW_API BenchResult bench(const Session& session, const std::vector<NamedValue>& inputs,
                             const BenchOptions& options = {});

// Interpolates between ranks. `share` is in [0, 1], and there must be a value.
WINNOW_API double percentile(std::vector<double> values, double share);

}  // namespace winnow
