#pragma once

#include "core/thread_pool.h"
#include "winnow/tensor.h"

namespace winnow {

// What a CPU kernel may ask of the run that calls it.
class CpuContext {
 public:
  virtual ThreadPool& threads() = 0;

  // Uninitialised, aligned to 64 bytes, reused between runs, and counted against the session's
  // limit. Use it for any memory whose size the model or the input decides. Thread-safe.
  virtual Tensor allocate(DType type, Extents extents) = 0;

  // Throws Cancelled if the run should stop. For loops whose length no tensor's size bounds.
  virtual void check_cancelled() = 0;

 protected:
  ~CpuContext() = default;
};

// `count` uninitialised elements of a trivial `T`, from the run's memory.
template <typename T>
class Scratch {
 public:
  Scratch(CpuContext& context, std::int64_t count)
      : storage_(context.allocate(DType::kUint8, {count, static_cast<std::int64_t>(sizeof(T))})),
        count_(count) {}

  T* data() { return static_cast<T*>(storage_.mutable_data()); }
  T& operator[](std::int64_t at) { return data()[at]; }
  std::span<T> span() { return {data(), static_cast<std::size_t>(count_)}; }

 private:
  Tensor storage_;
  std::int64_t count_;
};

}  // namespace winnow
