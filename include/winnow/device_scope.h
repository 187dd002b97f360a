// For code that makes CUDA calls of its own beside winnow's, inside someone else's program.
#pragma once

#include <new>
#include <optional>

#include "winnow/export.h"

namespace winnow {

// While it lives, a GPU is this thread's current one, and the thread may allocate, free and wait
// without ending a stream capture. Afterwards the thread is as it was: unlike cudaSetDevice, going
// back creates no context on a GPU that had none.
class WINNOW_API DeviceScope {
 public:
  // Throws DeviceError.
  explicit DeviceScope(int device);

  // For destructors, which should release nothing unless usable().
  DeviceScope(int device, std::nothrow_t) noexcept;

  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  // False in a forked child, where the parent's handles and memory do not exist.
  bool usable() const { return usable_; }

  // Waits for all of the GPU's streams. Unlike cudaDeviceSynchronize, it ends no capture.
  void wait_for_device() const;

 private:
  int enter() noexcept;

  int device_;
  bool usable_ = true;
  bool pushed_ = false;
  std::optional<int> previous_capture_mode_;
};

}  // namespace winnow
