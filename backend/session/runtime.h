// What a Runtime is a handle to. A session that is given none has one of its own.
#pragma once

#include <map>
#include <memory>

#include "allocator/host_pool.h"
#include "backend/runtime/gpu.h"
#include "core/fork_safe.h"
#include "core/thread_pool.h"
#include "winnow/session.h"

namespace winnow {

class Runtime::State {
 public:
  explicit State(const RuntimeOptions& options);

  const RuntimeOptions& options() const { return options_; }
  ThreadPool& threads() { return threads_; }
  HostPool& host_memory() { return host_memory_; }

  // Opens the GPU on first use. Throws DeviceError where there is none.
  std::shared_ptr<Gpu> gpu(int index);

  MemoryStats memory();
  void trim();

 private:
  using Gpus = std::map<int, std::shared_ptr<Gpu>>;

  const RuntimeOptions options_;
  ThreadPool threads_;
  HostPool host_memory_;
  ForkSafe<Gpus> gpus_;
};

}  // namespace winnow
