#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace server {

// A fixed number of places, each held by one request at a time.
class Places {
 public:
  struct GiveBack {
    void operator()(Places* places) const {
      const std::lock_guard lock(places->mutex_);
      --places->taken_;
      places->freed_.notify_one();
    }
  };
  using Place = std::unique_ptr<Places, GiveBack>;

  explicit Places(int count) : count_(count) {}

  // Null if none is free by the deadline, which by default has passed.
  Place take(std::chrono::steady_clock::time_point deadline = {}) {
    std::unique_lock lock(mutex_);
    if (!freed_.wait_until(lock, deadline, [&] { return taken_ < count_; })) return nullptr;
    ++taken_;
    return Place(this);
  }

  int taken() {
    const std::lock_guard lock(mutex_);
    return taken_;
  }

 private:
  const int count_;
  int taken_ = 0;
  std::mutex mutex_;
  std::condition_variable freed_;
};

}  // namespace server
