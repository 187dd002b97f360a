#include "tests/gpusim/runtime/contexts.h"

#include <cuda.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <vector>

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/protocol.h"
#include "tests/gpusim/runtime/api.h"

namespace gpusim {
namespace {

constexpr int kOldDriverVersion = 12040;

constexpr std::string_view kCallsWithoutContext[] = {
    "cudaDeviceGetAttribute",  "cudaGetDevice",  "cudaGetDeviceCount",
    "cudaGetDeviceProperties", "cudaInitDevice", "cudaSetDevice"};

bool forked = false;
bool forks_keep_cuda = false;

// The devices that have a context.
std::set<int>& initialised() { return immortal<std::set<int>>(); }

// The devices of this thread's stack of contexts. It has no destructor, since CUDA is also called
// while a thread ends.
constexpr int kMaxContextDepth = 16;
thread_local int context_stack[kMaxContextDepth];
thread_local int context_depth = 0;

int device_count() {
  static const char* const text = std::getenv(kDevicesVariable);
  return text != nullptr ? std::atoi(text) : 1;
}

// The driver does not map its pinned memory into a child.
void in_forked_child() {
  if (forks_keep_cuda) return;
  forked = true;
  for (const auto& [address, allocation] : memory().live()) {
    if (allocation->owns_pages()) mprotect(allocation->data, allocation->size, PROT_NONE);
  }
}

void bind(int device) {
  context_depth = std::max(context_depth, 1);
  context_stack[context_depth - 1] = device;
  initialised().insert(device);
}

CUresult driver_api(const std::function<bool()>& body) {
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard lock(simulator_mutex());
  return body() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

bool exists(int device) { return device >= 0 && device < device_count(); }

// A context's handle is its device's number, plus one.
CUresult retain_primary_context(CUcontext* context, CUdevice device) {
  return driver_api([&] {
    if (!exists(device)) return false;
    initialised().insert(device);
    *context = reinterpret_cast<CUcontext>(uintptr_t{1} + device);
    return true;
  });
}

CUresult release_primary_context(CUdevice device) {
  return driver_api([&] { return initialised().contains(device); });
}

CUresult get_primary_context_state(CUdevice device, unsigned* flags, int* active) {
  return driver_api([&] {
    *flags = 0;
    *active = initialised().contains(device);
    return exists(device);
  });
}

CUresult push_context(CUcontext context) {
  return driver_api([&] {
    if (context == nullptr || context_depth == kMaxContextDepth) return false;
    context_stack[context_depth++] = static_cast<int>(reinterpret_cast<uintptr_t>(context) - 1);
    return true;
  });
}

CUresult pop_context(CUcontext* context) {
  return driver_api([&] {
    if (context_depth == 0) return false;
    const int device = context_stack[--context_depth];
    if (context != nullptr) *context = reinterpret_cast<CUcontext>(uintptr_t{1} + device);
    return true;
  });
}

void* driver_function(std::string_view name) {
  const std::pair<std::string_view, void*> functions[] = {
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_primary_context)},
      {"cuDevicePrimaryCtxRelease", reinterpret_cast<void*>(release_primary_context)},
      {"cuDevicePrimaryCtxGetState", reinterpret_cast<void*>(get_primary_context_state)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
  for (const auto& [known, function] : functions) {
    if (known == name) return function;
  }
  fault(format("the driver's %s is not modelled", std::string(name).c_str()));
}

}  // namespace

bool card_has(std::string_view defect) {
  static const char* const chosen = std::getenv(kCardVariable);
  return chosen != nullptr && chosen == defect;
}

void require_device(int device) { require(exists(device), cudaErrorInvalidDevice); }

int current_device() { return context_depth > 0 ? context_stack[context_depth - 1] : 0; }

void initialise_for(std::string_view call) {
  if (!call.starts_with("cu")) return;  // Registering code, or one of gpusim's own functions.
  [[maybe_unused]] static const int watched = pthread_atfork(nullptr, nullptr, in_forked_child);
  require(!card_has("old-driver"), cudaErrorInsufficientDriver);
  require(!card_has("broken"), cudaErrorSystemDriverMismatch);
  require(device_count() > 0, cudaErrorNoDevice);
  if (context_depth == 0 && std::ranges::count(kCallsWithoutContext, call) == 0) bind(0);
}

bool is_forked_child() { return forked; }

GPUSIM_EXPORT cudaError_t cudaGetDeviceCount(int* count) {
  return api(__func__, [&] { *count = device_count(); });
}

GPUSIM_EXPORT cudaError_t cudaGetDevice(int* device) {
  return api(__func__, [&] { *device = current_device(); });
}

GPUSIM_EXPORT cudaError_t cudaSetDevice(int device) {
  return api(__func__, [&] {
    require_device(device);
    bind(device);
  });
}

GPUSIM_EXPORT cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  return api(__func__, [&] {
    require_device(device);
    initialised().insert(device);
  });
}

GPUSIM_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

GPUSIM_EXPORT cudaError_t cudaDriverGetVersion(int* version) {
  *version = card_has("old-driver") ? kOldDriverVersion : CUDART_VERSION;
  return cudaSuccess;
}

GPUSIM_EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                           unsigned, unsigned long long,
                                                           cudaDriverEntryPointQueryResult* found) {
  *function = driver_function(name);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

GPUSIM_EXPORT void gpusimKeepCudaAcrossForks(bool keep) { forks_keep_cuda = keep; }

}  // namespace gpusim
