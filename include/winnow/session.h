#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "winnow/cuda.h"
#include "winnow/custom_op.h"
#include "winnow/error.h"
#include "winnow/limits.h"
#include "winnow/plan.h"
#include "winnow/value.h"

namespace winnow {

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarning };

struct MemoryStats {
  std::int64_t host_used_bytes = 0;
  std::int64_t host_cached_bytes = 0;
  PoolStats device;
};

struct RuntimeOptions {
  int threads = 0;                // As in SessionOptions.
  std::int64_t host_bytes = 0;    // As in Limits, for all of the runtime's sessions together.
  std::int64_t device_bytes = 0;  // The same, on each GPU.
};

// What sessions can share: CPU threads, host memory, and for each GPU a memory pool, library
// handles and compiled kernels. Each is made on first use. Thread-safe, and copies share it.
class WINNOW_API Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});

  // Summed over its GPUs.
  MemoryStats memory() const;

  // Gives back the memory that no session holds.
  void trim() const;

  class State;

 private:
  friend class Engine;
  std::shared_ptr<State> state_;
};

struct SessionOptions {
  // "cpu", "cuda", "cuda:N", or "auto": the GPU if any, but not for small regions of exact ops.
  std::string device = "auto";

  // For CPU kernels, the calling thread included. 0: one for each core that the process may use.
  int threads = 0;

  Limits limits;

  // Initializers that runs may give a value for. They are not folded, and come last in inputs().
  std::vector<std::string> overridable;

  // Initializers to replace by the caller's device tensors, which it may share between sessions
  // and update between runs. The model need not list them as inputs.
  std::map<std::string, CudaTensor> device_weights;

  // A pool to share. It decides which GPU is used, and its limit stands for limits.device_bytes.
  std::optional<GpuPool> pool;

  // A runtime to share. Its options stand for `threads` and for the limits on bytes.
  std::optional<Runtime> runtime;

  std::vector<CustomOp> custom_ops;

  // The library never prints. This may be called from any thread that uses the session.
  std::function<void(LogLevel, std::string_view message)> log;

  // Switches for comparing and debugging.
  bool reference_kernels = false;  // Plain loops rather than the tuned CPU kernels.
  bool rewrites = true;            // Passes beyond constant folding.
  bool fusion = true;
  bool cuda_graphs = true;
  bool separate_buffers = false;  // One allocation for each buffer, so that tools see overruns.

  // Overrides of the tuning table, by name.
  std::map<std::string, std::int64_t> tuning;

  // Maps external weights rather than reading them, so that processes share their memory. Their
  // file must then stay as it is: a write changes answers, and truncation ends the process.
  bool map_weights = false;

  // The folder that keeps compiled kernels for later processes; "" keeps none. Unset, it is
  // $WINNOW_KERNEL_CACHE, or else winnow/kernels in the user's cache folder.
  std::optional<std::string> kernel_cache;

  std::string dump_kernels;  // A folder to write the source of each generated kernel to.

  // Lets convolutions and matrix products on the GPU round float operands to TF32, which has 10
  // bits of fraction, so that they run on tensor cores.
  bool tf32 = false;
};

struct RunStats {
  std::int64_t gpu_nodes = 0;
  std::int64_t cpu_nodes = 0;
  std::int64_t launches = 0;
  std::int64_t waits = 0;
  bool replayed = false;    // Without tracing: from a cached trace, or a shape program.
  bool cuda_graph = false;  // Whether any of its launches went in a CUDA graph.
};

struct RunOptions {
  // Either ends the run with Cancelled, between two nodes or two trips of a loop.
  const std::atomic<bool>* cancel = nullptr;
  std::optional<std::chrono::steady_clock::time_point> deadline;

  RunStats* stats = nullptr;

  // For run(): the caller's tensors to write the outputs to, by position. Each has its output's
  // type and shape, and overlaps no input and no other. A default Tensor leaves one to winnow.
  std::span<const Tensor> outputs;
};

struct EnqueueOptions {
  CudaStream stream = nullptr;

  // Outputs that are not listed get memory from the session's pool, or from `allocate`.
  std::vector<OutputBuffer> outputs;

  // Rather than block for a CPU node or a read-back, throw InvalidArgument, naming the node,
  // before anything is enqueued. Always so on a stream that is capturing.
  bool strict = false;

  RunOptions run;

  // If set, it gives the memory for an output: aligned to 16 bytes, and ready for work on `stream`.
  // The calling thread calls it, in the order of the outputs, with the upper bound of each shape.
  std::function<void*(std::size_t output, DType type, const Extents& extents)> allocate;
};

struct PortInfo {
  std::string name;
  ValueType type;
  bool required = true;
};

class Engine;
class InitializerFeeds;

// A loaded model. Any number of threads may run it at once, and copies share it.
class WINNOW_API Session {
 public:
  explicit Session(const std::string& path, const SessionOptions& options = {});

  // `folder` is where external weights lie, if the model has any.
  static Session from_bytes(std::string_view model, const SessionOptions& options = {},
                            const std::string& folder = "");

  const std::vector<PortInfo>& inputs() const;
  const std::vector<PortInfo>& outputs() const;

  // Initializers that the model lists as inputs too, and that are not in inputs(). They are folded,
  // so the first run that gives a value for some, by name, prepares the model again.
  const std::vector<PortInfo>& initializer_inputs() const;

  bool uses_gpu() const;

  // Which GPU, or -1.
  int device_index() const;

  // The card's name, or "CPU".
  std::string device_name() const;

  // Gives one value for each of outputs(). An input with an empty name is matched by position.
  std::vector<Value> run(const std::vector<NamedValue>& inputs,
                         const RunOptions& options = {}) const;

  // Puts a run on a stream, and returns without waiting unless the plan has to. Device inputs are
  // read in place, in stream order; host inputs have been read when this returns. On a capturing
  // stream, the graph keeps alive what the run needs.
  PendingRun enqueue(const std::vector<Feed>& inputs, const EnqueueOptions& options = {}) const;

  // Does the tracing, compiling and allocating that the first runs with these input shapes would
  // do, for `concurrency` runs at a time. Inputs are zeros, but for `values`, which is for those
  // whose elements matter to the work, such as K. An input that is not named needs a fixed shape.
  void warm_up(const std::map<std::string, Extents>& shapes, int concurrency = 1,
               const std::vector<NamedValue>& values = {}) const;

  // How many finished runs have failed on the device with nobody waiting. Each is logged too.
  std::int64_t unseen_errors() const;

  // What run() would do on `device`, which need not be present. Empty: the session's own.
  Plan plan(const std::vector<NamedValue>& inputs, const std::string& device = "") const;

  MemoryStats memory() const;

  // Gives back the memory that is kept for later runs.
  void trim() const;

 private:
  explicit Session(std::shared_ptr<Engine> engine);
  friend const std::shared_ptr<Engine>& engine_of(const Session& session);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<InitializerFeeds> initializer_feeds_;
};

WINNOW_API std::string_view version();

}  // namespace winnow
