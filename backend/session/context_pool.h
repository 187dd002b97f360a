#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backend/session/gpu_executor.h"
#include "backend/session/registers.h"
#include "core/fork_safe.h"

namespace winnow {

// What one run in flight has to itself.
struct Context {
  Frame frame;  // For a run on the CPU.

  Registers registers;
  std::vector<void*> bindings;
  std::vector<DeviceMemory> held;  // By binding.
  TracePath path;

  // What an enqueued run uses and does not own, until it has finished.
  std::vector<std::shared_ptr<const void>> owners;
  bool was_enqueued = false;

  // For copies of a PendingRun, and for the pool, which looks at a captured run's errors meanwhile.
  std::mutex mutex;
  bool is_captured = false;

  // Null without a GPU. It comes last, so that it finishes its work before the rest goes.
  std::unique_ptr<Queue> queue;
};

// Thread-safe. It holds as many contexts as there have been runs at once.
class ContextPool {
 public:
  class Lease {
   public:
    Lease() = default;
    Lease(ContextPool& pool, std::shared_ptr<Context> context)
        : pool_(&pool), context_(std::move(context)) {}
    Lease(Lease&&) = default;
    ~Lease();

    Context& operator*() const { return *context_; }
    Context* operator->() const { return context_.get(); }

   private:
    friend class ContextPool;

    ContextPool* pool_ = nullptr;
    std::shared_ptr<Context> context_;
  };

  using Report = std::function<void(const UnseenErrors&)>;

  // `report` gets the errors of runs that nobody waited for.
  ContextPool(Gpu* gpu, HostPool& host_memory, Report report)
      : gpu_(gpu), host_memory_(host_memory), report_(std::move(report)) {}
  ~ContextPool();

  // A context whose last run has finished. Never waits.
  Lease take();

  // The same, for a caller that holds a DeviceScope.
  Lease take_in_scope();

  // Says that the caller has captured the context's run in a graph.
  void watch_graph(const Lease& lease);

  // Lets go of what finished runs hold, and reports their errors. Never waits.
  void sweep();

  // Drops the contexts that are not in use, after waiting for their runs.
  void clear();

 private:
  using Contexts = std::vector<std::shared_ptr<Context>>;

  struct Shelf {
    Contexts unused;  // The oldest first.
    std::vector<std::weak_ptr<Context>> captured;
  };

  // What is gathered under the lock and dealt with after it, since an owner's deleter and the log
  // may do anything.
  struct Leftovers {
    std::vector<std::shared_ptr<const void>> owners;
    std::vector<UnseenErrors> errors;
  };

  static Contexts::iterator retire_finished(Shelf& shelf, bool all, Leftovers& leftovers);
  static void retire(Context& context, Shelf& shelf, Leftovers& leftovers);
  static void note_graph_errors(Shelf& shelf, Leftovers& leftovers);
  void report(const Leftovers& leftovers) const;

  Gpu* gpu_;
  HostPool& host_memory_;
  Report report_;
  ForkSafe<Shelf> shelf_;
};

}  // namespace winnow
