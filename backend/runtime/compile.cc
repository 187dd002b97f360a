#include "backend/runtime/compile.h"

#include <filesystem>
#include <mutex>

#include "core/errors.h"
#include "winnow/io.h"

namespace winnow {
namespace {

// A file is named after its contents, so sessions and processes may share the folder.
void dump(std::span<const std::string> sources, const std::filesystem::path& folder) {
  std::error_code failure;  // write_file reports it.
  create_directories(folder, failure);
  for (const std::string& source : sources)
    write_file(folder / fmt::format("fused_{:016x}.cu", std::hash<std::string>{}(source)), source);
}

}  // namespace

CompileKernels compile_for(const SessionOptions& options, Gpu* gpu) {
  if (!options.fusion) return nullptr;
  return [gpu, log = options.log, folder = options.dump_kernels,
          settings = CompileSettings{options.kernel_cache, options.threads},
          warned = std::make_shared<std::once_flag>()](
             std::span<const std::string> sources) -> std::optional<std::vector<const void*>> {
    if (!folder.empty()) dump(sources, folder);
    if (gpu == nullptr) return std::vector<const void*>(sources.size());
    CompiledKernels compiled = gpu->compile(sources, settings);
    if (compiled.failure.empty()) return std::move(compiled.kernels);
    if (log)
      std::call_once(*warned, log, LogLevel::kWarning, "ops run unfused: " + compiled.failure);
    return std::nullopt;
  };
}

}  // namespace winnow
