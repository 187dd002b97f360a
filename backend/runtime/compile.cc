#include "backend/runtime/compile.h"

#include <mutex>

namespace winnow {

CompileKernels compile_for(const SessionOptions& options, Gpu* gpu) {
  if (!options.fusion) return nullptr;
  return [gpu, log = options.log, settings = CompileSettings{options.kernel_cache, options.threads},
          warned = std::make_shared<std::once_flag>()](
             std::span<const std::string> sources) -> std::optional<std::vector<const void*>> {
    if (gpu == nullptr) return std::vector<const void*>(sources.size());
    CompiledKernels compiled = gpu->compile(sources, settings);
    if (compiled.failure.empty()) return std::move(compiled.kernels);
    if (log)
      std::call_once(*warned, log, LogLevel::kWarning, "ops run unfused: " + compiled.failure);
    return std::nullopt;
  };
}

}  // namespace winnow
