#include <dlfcn.h>
#include <nvrtc.h>

#include <vector>

#include "allocator/cuda_handles.h"
#include "core/errors.h"
#include "cuda_kernels/fusion/kernel_compiler.h"
#include "cuda_kernels/fusion/kernel_text.h"

namespace winnow {
namespace {

// Plans hold kernels by address, so none is ever dropped; real models need a few dozen.
constexpr std::size_t kMaxKernels = 2048;

struct Header {
  const char* name;
  const char* text;
};

constexpr Header kHeaders[] = {
#include "embedded_headers.inc"
};

// It is large, and a host that only wants the CPU may not have it, so it is never linked.
struct Nvrtc {
  void* library = dlopen("libnvrtc.so.13", RTLD_LAZY | RTLD_LOCAL);

#define WINNOW_NVRTC(name) \
  decltype(&::name) name = \
      library != nullptr ? reinterpret_cast<decltype(&::name)>(dlsym(library, #name)) : nullptr
  WINNOW_NVRTC(nvrtcCreateProgram);
  WINNOW_NVRTC(nvrtcDestroyProgram);
  WINNOW_NVRTC(nvrtcCompileProgram);
  WINNOW_NVRTC(nvrtcGetProgramLogSize);
  WINNOW_NVRTC(nvrtcGetProgramLog);
  WINNOW_NVRTC(nvrtcGetPTXSize);
  WINNOW_NVRTC(nvrtcGetPTX);
#undef WINNOW_NVRTC
};

const Nvrtc& nvrtc() {
  static const Nvrtc kLoaded;
  return kLoaded;
}

std::string read_text(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                      nvrtcResult (*get_text)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string text(size, '\0');
  get_text(program, text.data());
  return text;
}

std::string compile_to_ptx(const std::string& source, int compute_capability) {
  std::vector<const char*> names, texts;
  for (const Header& header : kHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  if (nvrtc().nvrtcCreateProgram(&program, source.c_str(), "fused.cu",
                                 static_cast<int>(names.size()), texts.data(),
                                 names.data()) != NVRTC_SUCCESS)
    throw ResourceExhausted("NVRTC could not start compiling");
  const std::shared_ptr<void> owner(
      program, [](nvrtcProgram owned) { nvrtc().nvrtcDestroyProgram(&owned); });

  const std::string architecture = fmt::format("--gpu-architecture=compute_{}", compute_capability);
  const char* options[] = {architecture.c_str(), "--std=c++20", "--fmad=false", "--minimal",
                           "--device-as-default-execution-space"};
  if (nvrtc().nvrtcCompileProgram(program, std::size(options), options) != NVRTC_SUCCESS)
    throw error<DeviceError>(
        "NVRTC could not compile a fused kernel (turn fusion off to run without it): {}",
        read_text(program, nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog).c_str());
  return read_text(program, nvrtc().nvrtcGetPTXSize, nvrtc().nvrtcGetPTX);
}

}  // namespace

CompiledKernels KernelCompiler::kernels_for(std::span<const std::string> sources,
                                            const CompileSettings& /*settings*/) {
  CompiledKernels compiled;
  for (const std::string& source : sources)
    if (compiled.kernels.emplace_back(kernel_for(source)) == nullptr)
      return {.failure = "NVRTC is missing or cannot serve"};
  return compiled;
}

const void* KernelCompiler::kernel_for(const std::string& source) {
  if (nvrtc().library == nullptr) return nullptr;
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = kernels_.find(source); found != kernels_.end())
      return found->second.kernel;
    if (kernels_.size() >= kMaxKernels) return nullptr;
  }
  // Outside the lock, so that a run whose kernels are all there never waits for a compiler.
  Compiled compiled = compile(source);
  const std::lock_guard lock(mutex_);
  return kernels_.emplace(source, std::move(compiled)).first->second.kernel;
}

KernelCompiler::Compiled KernelCompiler::compile(const std::string& source) const {
  // The driver may read the text again for as long as the library is loaded.
  const auto ptx = std::make_shared<std::string>(compile_to_ptx(source, compute_capability_));
  Compiled compiled;
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  cudaFuncAttributes attributes{};
  cudaError_t status =
      cudaLibraryLoadData(&library, ptx->c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (status == cudaSuccess) {
    compiled.library = std::shared_ptr<void>(
        library, [ptx](cudaLibrary_t loaded) { CudaDeleter<cudaLibraryUnload>{}(loaded); });
    status = cudaLibraryGetKernel(&kernel, library, KernelText::kEntryName);
  }
  // Loading is lazy; this makes the driver translate the PTX now rather than at a launch.
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, kernel);
  if (status == cudaErrorUnsupportedPtxVersion || status == cudaErrorJitCompilerNotFound) {
    cudaGetLastError();
    return {};
  }
  check_cuda(status, "loading a fused kernel");
  compiled.kernel = kernel;
  return compiled;
}

}  // namespace winnow
