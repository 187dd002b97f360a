// Ways to end a run early: a flag, a timeout and Ctrl-C.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "python/bindings/bindings.h"
#include "winnow/session.h"

namespace winnow::python {

// Python's RunOptions. The GIL guards it.
class RunControl {
 public:
  // One run's view of a RunControl, which may be null.
  class Scope {
   public:
    explicit Scope(RunControl* control);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    const RunOptions& options() const { return options_; }

    // Both release the GIL. On the main thread, SIGINT stops them; the work may then start over.
    void call(const std::function<void(const RunOptions&)>& work);
    std::vector<Value> run(const Session& session, const std::vector<NamedValue>& inputs);

   private:
    RunControl* control_;
    std::atomic<bool> stop_ = false;
    RunOptions options_;
  };

  bool terminate() const { return terminate_; }
  void set_terminate(bool terminate);

  std::optional<double> timeout() const { return timeout_; }
  void set_timeout(std::optional<double> seconds);

 private:
  bool terminate_ = false;
  std::optional<double> timeout_;
  std::vector<std::atomic<bool>*> running_;
};

}  // namespace winnow::python
