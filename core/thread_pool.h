#pragma once

#include <cstdint>
#include <memory>

#include "core/function_ref.h"

namespace winnow {

// Worker threads shared by all of a session's runs. They start on first use.
class ThreadPool {
 public:
  // `threads` counts the caller. 0: one for each core that the process may use.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `body(begin, end)` on ranges that cover [0, count), each but the last a multiple of
  // `grain`. Where the ranges fall depends on the thread count, so results must not. If calls
  // throw, the one with the lowest range is rethrown, as a serial loop would. A call made while
  // the workers are busy, as from inside `body`, runs on the calling thread.
  void parallel_for(std::int64_t count, std::int64_t grain,
                    FunctionRef<void(std::int64_t, std::int64_t)> body);

 private:
  class Workers;

  int size_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace winnow
