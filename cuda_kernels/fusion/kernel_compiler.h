#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace winnow {

// Compiles generated kernels with NVRTC, which it loads on first use, and keeps them by their
// source. Thread-safe.
class KernelCompiler {
 public:
  explicit KernelCompiler(int compute_capability) : compute_capability_(compute_capability) {}

  // A handle for cudaLaunchKernel that lasts as long as this object. Null where NVRTC is missing,
  // the driver is too old for its output, or the cache is full; the unfused kernels run then.
  const void* kernel_for(const std::string& source);

 private:
  struct Compiled {
    std::shared_ptr<void> library;
    const void* kernel = nullptr;
  };

  Compiled compile(const std::string& source) const;

  int compute_capability_;
  std::mutex mutex_;
  std::unordered_map<std::string, Compiled> kernels_;
};

}  // namespace winnow
