#include <algorithm>
#include <atomic>
#include <vector>

#include "allocator/cuda_handles.h"
#include "core/errors.h"
#include "core/thread_pool.h"
#include "cuda_kernels/fusion/kernel_cache.h"
#include "cuda_kernels/fusion/kernel_compiler.h"
#include "cuda_kernels/fusion/kernel_text.h"

namespace winnow {
namespace {

// Traces hold kernels by address, so none is ever dropped; real models need a few dozen.
constexpr std::size_t kMaxKernels = 2048;

// Each compile takes about 100 MB while it runs.
constexpr int kMaxCompilingThreads = 16;

struct Build {
  const std::string* source;
  KernelImage image;
  std::string failure;
};

void find_or_compile(std::span<Build> builds, const Nvrtc& nvrtc, const CompileSettings& settings) {
  const KernelCache cache(settings.cache_folder);
  std::vector<Build*> missing;
  for (Build& build : builds) {
    if (std::optional<KernelImage> image = cache.find(nvrtc.identity() + *build.source)) {
      build.image = std::move(*image);
    } else {
      missing.push_back(&build);
    }
  }
  if (missing.empty()) return;

  // Each thread takes the longest source that is left, so that they finish together.
  std::ranges::sort(missing, std::greater{}, [](Build* build) { return build->source->size(); });
  std::atomic<std::size_t> next = 0;
  ThreadPool pool(std::min({ThreadPool(settings.threads).size(), kMaxCompilingThreads,
                            static_cast<int>(missing.size())}));
  pool.parallel_for(pool.size(), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (std::size_t taken = next++; taken < missing.size(); taken = next++) {
      Build& build = *missing[taken];
      try {
        build.image = nvrtc.compile(*build.source);
        cache.insert(nvrtc.identity() + *build.source, build.image);
      } catch (const DeviceError& error) {
        build.failure = error.what();
      }
    }
  });
  cache.evict();
}

// Whether the driver cannot use this code, though it works otherwise.
bool refuses_code(cudaError_t status) {
  constexpr cudaError_t kRefusals[] = {
      cudaErrorNoKernelImageForDevice, cudaErrorInvalidKernelImage,
      cudaErrorInvalidSource,          cudaErrorInvalidPtx,
      cudaErrorUnsupportedPtxVersion,  cudaErrorJitCompilerNotFound,
      cudaErrorJitCompilationDisabled, cudaErrorCallRequiresNewerDriver};
  return std::ranges::find(kRefusals, status) != std::end(kRefusals);
}

}  // namespace

CompiledKernels KernelCompiler::kernels_for(std::span<const std::string> sources,
                                            const CompileSettings& settings) {
  if (std::optional<CompiledKernels> found = find(sources)) return std::move(*found);
  const Nvrtc nvrtc(compute_capability_);
  if (!nvrtc.failure().empty()) return {.failure = nvrtc.failure()};

  const std::lock_guard compiling(compiling_);
  std::vector<Build> builds;
  for (const std::string& source : sources)
    if (!loaded_.contains(source)) builds.push_back({&source});
  if (loaded_.size() + builds.size() > kMaxKernels)
    return {.failure = fmt::format("a GPU pool holds at most {} generated kernels", kMaxKernels)};
  find_or_compile(builds, nvrtc, settings);

  for (Build& build : builds) {
    Loaded loaded{.failure = std::move(build.failure)};
    for (std::string* code : {&build.image.cubin, &build.image.ptx})
      if (loaded.kernel == nullptr && !code->empty()) loaded = load(std::move(*code));
    const std::lock_guard lock(mutex_);
    loaded_.emplace(*build.source, std::move(loaded));
  }
  return find(sources).value();
}

std::optional<CompiledKernels> KernelCompiler::find(std::span<const std::string> sources) {
  CompiledKernels found;
  const std::lock_guard lock(mutex_);
  for (const std::string& source : sources) {
    const auto entry = loaded_.find(source);
    if (entry == loaded_.end()) return std::nullopt;
    if (entry->second.kernel == nullptr) return CompiledKernels{.failure = entry->second.failure};
    found.kernels.push_back(entry->second.kernel);
  }
  return found;
}

KernelCompiler::Loaded KernelCompiler::load(std::string code) {
  Loaded loaded;
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  cudaFuncAttributes attributes{};
  // The driver may read the code again for as long as the library is loaded.
  const auto kept = std::make_shared<std::string>(std::move(code));
  cudaError_t status =
      cudaLibraryLoadData(&library, kept->c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (status == cudaSuccess) {
    loaded.library = std::shared_ptr<void>(
        library,
        [kept, unload = CudaDeleter<cudaLibraryUnload>{}](cudaLibrary_t owned) { unload(owned); });
    status = cudaLibraryGetKernel(&kernel, library, KernelText::kEntryName);
  }
  // Loading is lazy; this makes the driver take the code now rather than at a launch.
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, kernel);
  if (refuses_code(status)) {
    cudaGetLastError();
    return {.failure = fmt::format("the driver refuses what NVRTC compiled: {}",
                                   cudaGetErrorString(status))};
  }
  check_cuda(status, "loading a fused kernel");
  loaded.kernel = kernel;
  return loaded;
}

}  // namespace winnow
