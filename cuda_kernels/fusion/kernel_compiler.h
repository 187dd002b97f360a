#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "cuda_kernels/fusion/compiled_kernels.h"

namespace winnow {

// Gives the kernels for generated sources: from memory, from the cache on disk, or from NVRTC.
// Thread-safe.
class KernelCompiler {
 public:
  explicit KernelCompiler(int compute_capability) : compute_capability_(compute_capability) {}

  // For the current device. The kernels last as long as this object.
  CompiledKernels kernels_for(std::span<const std::string> sources,
                              const CompileSettings& settings);

 private:
  // A source that has failed keeps its `failure`, so that it is not compiled again.
  struct Loaded {
    std::shared_ptr<void> library;
    const void* kernel = nullptr;
    std::string failure;
  };

  // Nothing unless every source has been tried.
  std::optional<CompiledKernels> find(std::span<const std::string> sources);
  static Loaded load(std::string code);

  int compute_capability_;

  // One thread compiles at a time, so that several cold runs do the work once. A run whose kernels
  // are all loaded never waits for it.
  std::mutex compiling_;

  std::mutex mutex_;
  std::unordered_map<std::string, Loaded> loaded_;  // Changed under both locks.
};

}  // namespace winnow
