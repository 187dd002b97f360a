#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "winnow/error.h"
#include "winnow/limits.h"
#include "winnow/plan.h"
#include "winnow/value.h"

namespace winnow {

struct SessionOptions {
  // "cpu", "cuda", "cuda:N", or "auto": the GPU for large regions where there is one.
  std::string device = "auto";

  // For CPU kernels, the calling thread included. 0: one for each core.
  int threads = 0;

  Limits limits;

  // Initializers that are also inputs, and that runs may give a value for.
  std::vector<std::string> overridable;

  // Switches for comparing and debugging.
  bool reference_kernels = false;  // Plain loops rather than the tuned CPU kernels.
  bool rewrites = true;            // Passes beyond constant folding.
  bool fusion = true;
  bool cuda_graphs = true;
  bool separate_buffers = false;  // One allocation for each buffer, so that tools see overruns.

  // Overrides of the tuning table, by name.
  std::map<std::string, std::int64_t> tuning;
};

struct RunStats {
  std::int64_t gpu_nodes = 0;
  std::int64_t cpu_nodes = 0;
  std::int64_t launches = 0;
  std::int64_t waits = 0;
  bool replayed = false;    // From a cached plan.
  bool cuda_graph = false;  // As one graph launch.
};

struct RunOptions {
  // Either ends the run with Cancelled, between two nodes or two trips of a loop.
  const std::atomic<bool>* cancel = nullptr;
  std::optional<std::chrono::steady_clock::time_point> deadline;

  RunStats* stats = nullptr;
};

struct PortInfo {
  std::string name;
  ValueType type;
  bool required = true;
};

struct MemoryStats {
  std::int64_t host_used_bytes = 0;
  std::int64_t host_cached_bytes = 0;
  std::int64_t device_used_bytes = 0;
  std::int64_t device_peak_bytes = 0;
  std::int64_t device_reserved_bytes = 0;  // What the pool holds, in use or not.
};

class Engine;

// A loaded model. Any number of threads may run it at once, and copies share it.
class WINNOW_API Session {
 public:
  explicit Session(const std::string& path, const SessionOptions& options = {});

  // `folder` is where external weights lie, if the model has any.
  static Session from_bytes(std::string_view model, const SessionOptions& options = {},
                            const std::string& folder = "");

  const std::vector<PortInfo>& inputs() const;
  const std::vector<PortInfo>& outputs() const;

  bool uses_gpu() const;

  // The card's name, or "CPU".
  std::string device_name() const;

  // Gives one value for each of outputs(). An input with an empty name is matched by position.
  std::vector<Value> run(const std::vector<NamedValue>& inputs,
                         const RunOptions& options = {}) const;

  // What run() would do on `device`, which need not be present. Empty: the session's own.
  Plan plan(const std::vector<NamedValue>& inputs, const std::string& device = "") const;

  MemoryStats memory() const;

  // Gives back the memory that is kept for later runs.
  void trim() const;

 private:
  explicit Session(std::shared_ptr<Engine> engine);

  std::shared_ptr<Engine> engine_;
};

// The number of usable GPUs: 0 with no driver, or in a build without CUDA.
WINNOW_API int gpu_count();

WINNOW_API std::string_view version();

}  // namespace winnow
