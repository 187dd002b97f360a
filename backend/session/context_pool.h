#pragma once

#include <memory>
#include <vector>

#include "backend/executor/interpreter.h"
#include "backend/trace/replay.h"
#include "core/fork_safe.h"

namespace winnow {

// What one run in flight has to itself.
struct Context {
  Frame frame;

  // The last run's, whose memory the device may still be using.
  std::shared_ptr<const Replay> replay;

  // Null without a GPU. It comes last, so that it finishes its work before the rest goes.
  std::unique_ptr<Queue> queue;
};

// Thread-safe. It holds as many contexts as there have been runs at once.
class ContextPool {
 public:
  struct GiveBack {
    ContextPool* pool;
    void operator()(Context* context) const;
  };
  using Lease = std::unique_ptr<Context, GiveBack>;

  explicit ContextPool(Gpu* gpu) : gpu_(gpu) {}

  // A context whose last run has finished. Never waits.
  Lease take();

  void clear();

 private:
  Gpu* gpu_;
  ForkSafe<std::vector<std::unique_ptr<Context>>> unused_;
};

}  // namespace winnow
