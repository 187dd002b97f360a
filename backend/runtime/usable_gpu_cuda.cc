#include "backend/runtime/usable_gpu.h"

#include "allocator/cuda_handles.h"
#include "core/errors.h"
#include "cuda_kernels/build_support.h"
#include "winnow/cuda.h"

namespace winnow {
namespace {

struct Cards {
  int count = 0;
  std::string why_none;
};

Cards count_cards() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count};
  cudaGetLastError();
  switch (status) {
    case cudaSuccess:
    case cudaErrorNoDevice:
    case cudaErrorStubLibrary:
      return {.why_none = "no GPU was found"};
    case cudaErrorInsufficientDriver:
    case cudaErrorCompatNotSupportedOnDevice:
      break;
    default:
      check_cuda(status, "looking for a GPU");
  }
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess) cudaGetLastError();
  if (version == 0)
    return {.why_none = "no GPU was found, as there is no NVIDIA driver for CUDA 13"};
  return {.why_none = fmt::format("the NVIDIA driver, for CUDA {}.{}, cannot run CUDA 13 here",
                                  version / 1000, version % 1000 / 10)};
}

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, index), "reading the device's properties");
  return value;
}

// What can be told without creating a context on the card. Empty if nothing speaks against it.
std::string refusal_by_properties(int index) {
  const int architecture = 10 * attribute(cudaDevAttrComputeCapabilityMajor, index) +
                           attribute(cudaDevAttrComputeCapabilityMinor, index);
  if (architecture < oldest_built_architecture())
    return fmt::format("GPU {} is sm_{}, but winnow was built for sm_{} and later", index,
                       architecture, oldest_built_architecture());
  if (attribute(cudaDevAttrMemoryPoolsSupported, index) == 0)
    return fmt::format("GPU {} has no memory pools, which winnow needs", index);
  return "";
}

std::string refusal(int index) {
  if (std::string why = refusal_by_properties(index); !why.empty()) return why;
  const DeviceScope scope(index);
  switch (const cudaError_t status = load_a_kernel()) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      cudaGetLastError();
      return fmt::format("GPU {} cannot load this build's kernels: {}", index,
                         cudaGetErrorString(status));
    default:
      check_cuda(status, "loading a kernel");
      return "";
  }
}

}  // namespace

UsableGpu find_usable_gpu(std::optional<int> wanted) {
  const Cards cards = count_cards();
  if (cards.count == 0) return {.why_none = cards.why_none};
  if (wanted && (*wanted < 0 || *wanted >= cards.count))
    return {.why_none =
                fmt::format("there is no GPU {}: this machine has {}", *wanted, cards.count)};
  std::string refusals;
  for (int index = 0; index < cards.count; ++index) {
    if (index != wanted.value_or(index)) continue;
    const std::string why = refusal(index);
    if (why.empty()) return {index};
    refusals += (refusals.empty() ? "" : "; ") + why;
  }
  return {.why_none = refusals};
}

int gpu_count() {
  try {
    const int count = count_cards().count;
    for (int index = 0; index < count; ++index)
      if (refusal_by_properties(index).empty()) return count;
  } catch (const Error&) {
    // A broken GPU is not usable. Opening it tells why.
  }
  return 0;
}

}  // namespace winnow
