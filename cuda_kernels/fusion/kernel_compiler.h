#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "cuda_kernels/fusion/compiled_kernels.h"

namespace winnow {

// Compiles generated kernels with NVRTC, which it loads on first use, and keeps them by their
// source. Thread-safe.
class KernelCompiler {
 public:
  explicit KernelCompiler(int compute_capability) : compute_capability_(compute_capability) {}

  // The kernels last as long as this object.
  CompiledKernels kernels_for(std::span<const std::string> sources,
                              const CompileSettings& settings);

 private:
  struct Compiled {
    std::shared_ptr<void> library;
    const void* kernel = nullptr;
  };

  const void* kernel_for(const std::string& source);
  Compiled compile(const std::string& source) const;

  int compute_capability_;
  std::mutex mutex_;
  std::unordered_map<std::string, Compiled> kernels_;
};

}  // namespace winnow
