#pragma once

#include <optional>
#include <string>
#include <vector>

namespace winnow {

struct CompileSettings {
  std::optional<std::string> cache_folder;  // As SessionOptions::kernel_cache.
  int threads = 0;                          // 0: one for each core.
};

struct CompiledKernels {
  std::vector<const void*> kernels;  // For cudaLaunchKernel, one for each source.
  std::string failure;               // If not empty, why there are none.
};

}  // namespace winnow
