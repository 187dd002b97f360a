#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>

namespace winnow {

// A cache behind a mutex, which a forked child can go on using. If the mutex was held at the fork,
// the child has no thread to release it, and the value may be half changed. The child then starts
// again from `T{}`, and never frees the old value.
template <typename T>
class ForkSafe {
 public:
  // Holds the mutex.
  class Access {
   public:
    Access(std::mutex& locked, T& value) : lock_(locked, std::adopt_lock), value_(value) {}
    T* operator->() const { return &value_; }
    T& operator*() const { return value_; }

   private:
    std::unique_lock<std::mutex> lock_;
    T& value_;
  };

  ForkSafe() = default;
  ForkSafe(const ForkSafe&) = delete;
  ForkSafe& operator=(const ForkSafe&) = delete;

  ~ForkSafe() {
    Guarded* guarded = current_;
    if (!guarded->mutex.try_lock()) return;
    guarded->mutex.unlock();
    delete guarded;
  }

  Access lock() {
    Guarded* guarded = current_;
    // Only a wait can hang, so only then is the process worth a system call.
    while (!guarded->mutex.try_lock()) {
      if (guarded->process == ::getpid()) {
        guarded->mutex.lock();
        break;
      }
      auto fresh = std::make_unique<Guarded>();
      if (current_.compare_exchange_strong(guarded, fresh.get())) guarded = fresh.release();
    }
    return {guarded->mutex, guarded->value};
  }

 private:
  struct Guarded {
    const pid_t process = ::getpid();
    std::mutex mutex;
    T value{};
  };

  std::atomic<Guarded*> current_ = new Guarded;
};

}  // namespace winnow
