#include "cuda_kernels/fusion/nvrtc.h"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>

#include "core/errors.h"
#include "cuda_kernels/shared_library.h"

namespace winnow {
namespace {

// Defines kHeaderNames, kHeaderTexts and kHeadersDigest.
#include "embedded_headers.inc"

struct Functions {
  SharedLibrary library{"libnvrtc.so.13"};

#define WINNOW_NVRTC(name) decltype(&::name) name = library.find<decltype(&::name)>(#name)
  WINNOW_NVRTC(nvrtcVersion);
  WINNOW_NVRTC(nvrtcGetErrorString);
  WINNOW_NVRTC(nvrtcGetNumSupportedArchs);
  WINNOW_NVRTC(nvrtcGetSupportedArchs);
  WINNOW_NVRTC(nvrtcCreateProgram);
  WINNOW_NVRTC(nvrtcDestroyProgram);
  WINNOW_NVRTC(nvrtcCompileProgram);
  WINNOW_NVRTC(nvrtcGetProgramLogSize);
  WINNOW_NVRTC(nvrtcGetProgramLog);
  WINNOW_NVRTC(nvrtcGetPTXSize);
  WINNOW_NVRTC(nvrtcGetPTX);
  WINNOW_NVRTC(nvrtcGetCUBINSize);
  WINNOW_NVRTC(nvrtcGetCUBIN);
#undef WINNOW_NVRTC

  std::string version;
  std::vector<int> architectures;  // Ascending.

  Functions() {
    if (!library.failure().empty()) return;
    int major = 0, minor = 0, count = 0;
    nvrtcVersion(&major, &minor);
    nvrtcGetNumSupportedArchs(&count);
    architectures.resize(count);
    nvrtcGetSupportedArchs(architectures.data());

    // NVRTC gives no patch level, so its file's size stands for that.
    const std::filesystem::path file = SharedLibrary::file_of(nvrtcVersion);
    std::error_code ignored;
    version = fmt::format("{}.{} of {} bytes", major, minor, file_size(file, ignored));

    // NVRTC opens this by name alone, which fails in a wheel unless it is loaded already.
    const SharedLibrary builtins(file.parent_path() /
                                 fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }
};

const Functions& nvrtc() {
  static const Functions kLoaded;
  return kLoaded;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS)
    throw error<DeviceError>("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
}

std::string read(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                 nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  if (size > 0) check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

Nvrtc::Nvrtc(int compute_capability) {
  if (const std::string& failure = nvrtc().library.failure(); !failure.empty()) {
    failure_ = "NVRTC cannot be loaded: " + failure;
    return;
  }
  const auto newer = std::ranges::upper_bound(nvrtc().architectures, compute_capability);
  if (newer == nvrtc().architectures.begin()) {
    failure_ = fmt::format("NVRTC cannot compile for sm_{}", compute_capability);
    return;
  }
  const int known = *std::prev(newer);
  options_ = {fmt::format("--gpu-architecture={}_{}",
                          known == compute_capability ? "sm" : "compute", known),
              "--std=c++20",
              "--fmad=false",
              "--minimal",
              "--device-as-default-execution-space",
              "--device-int128",
              "--no-cache"};  // NVRTC's own, which the session's options would not govern.
  identity_ = fmt::format("NVRTC {}\n{}\nheaders {}\n", nvrtc().version, fmt::join(options_, " "),
                          kHeadersDigest);
}

KernelImage Nvrtc::compile(const std::string& source) const {
  const Functions& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "fused.cu", std::size(kHeaderNames),
                               kHeaderTexts, kHeaderNames));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  std::vector<const char*> options;
  for (const std::string& option : options_) options.push_back(option.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS)
    throw error<DeviceError>(
        "NVRTC failed with {}: {:.2000}", api.nvrtcGetErrorString(result),
        read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  return {read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
          read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)};
}

}  // namespace winnow
