// Errors, fault injection and the functions behind counters.h.
#include "tests/gpusim/runtime/api.h"

#include <utility>

#include "tests/gpusim/checks/stream_order.h"
#include "tests/gpusim/ptx/syntax.h"
#include "tests/gpusim/runtime/user_objects.h"

namespace gpusim {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local const char* call_name = "";
thread_local bool in_host_function = false;
uint64_t calls_until_failure = options().failing_call;
uint64_t allocations_until_failure = options().failing_allocation;
bool failure_loses_context = false;
bool context_lost = false;
bool card_is_full = false;

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* description;
};

#define GPUSIM_ERROR(error, description) {error, #error, description}
constexpr ErrorText kErrorTexts[] = {
    GPUSIM_ERROR(cudaSuccess, "no error"),
    GPUSIM_ERROR(cudaErrorInvalidValue, "invalid argument"),
    GPUSIM_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    GPUSIM_ERROR(cudaErrorInitializationError, "initialization error"),
    GPUSIM_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    GPUSIM_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    GPUSIM_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    GPUSIM_ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    GPUSIM_ERROR(cudaErrorInsufficientDriver, "the CUDA driver is missing or too old"),
    GPUSIM_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    GPUSIM_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    GPUSIM_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    GPUSIM_ERROR(cudaErrorNoKernelImageForDevice, "no kernel image is available for the device"),
    GPUSIM_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    GPUSIM_ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    GPUSIM_ERROR(cudaErrorSymbolNotFound, "named symbol not found"),
    GPUSIM_ERROR(cudaErrorNotReady, "device not ready"),
    GPUSIM_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    GPUSIM_ERROR(cudaErrorHostMemoryAlreadyRegistered, "the memory range is already mapped"),
    GPUSIM_ERROR(cudaErrorHostMemoryNotRegistered, "the memory range is not registered"),
    GPUSIM_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    GPUSIM_ERROR(cudaErrorNotSupported, "operation not supported"),
    GPUSIM_ERROR(cudaErrorSystemDriverMismatch, "the display driver and CUDA do not match"),
    GPUSIM_ERROR(cudaErrorStreamCaptureUnsupported, "not permitted while a stream is capturing"),
    GPUSIM_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error ended the capture"),
    GPUSIM_ERROR(cudaErrorStreamCaptureImplicit, "the legacy stream would wait for a capture"),
    GPUSIM_ERROR(cudaErrorGraphExecUpdateFailure, "the graph update was not performed"),
    GPUSIM_ERROR(cudaErrorUnknown, "unknown error"),
};

ErrorText text_of(cudaError_t error) {
  for (const ErrorText& text : kErrorTexts) {
    if (text.error == error) return text;
  }
  return {error, "unrecognized error code", "unrecognized error code"};
}

cudaError_t run_locked(const char* name, const std::function<void()>& body) {
  const std::lock_guard lock(simulator_mutex());
  call_name = name;
  if (in_host_function)
    fault(
        format("%s: a host function may not call CUDA, nor may a user object's destructor", name));
  try {
    initialise_for(name);
    body();
    return cudaSuccess;
  } catch (const cudaError_t& error) {
    return last_error = error;
  } catch (const ptx::Unsupported& unsupported) {
    not_modelled(unsupported.what);
  }
}

}  // namespace

cudaError_t infallible_api(const char* name, const std::function<void()>& body) {
  if (is_forked_child()) return last_error = cudaErrorInitializationError;
  const cudaError_t status = run_locked(name, body);
  run_due_destructors();
  return status;
}

cudaError_t api(const char* name, const std::function<void()>& body) {
  return infallible_api(name, [&] {
    const bool fails = call_fails();
    require(!fails, context_lost ? cudaErrorLaunchFailure : cudaErrorUnknown);
    body();
  });
}

const char* current_call() { return call_name; }

void not_modelled(const std::string& what) {
  fault(format("%s: not modelled: %s", current_call(), what.c_str()));
}

bool call_fails() {
  ++totals().fallible_calls;
  if (!count_down(calls_until_failure)) return context_lost;
  context_lost = failure_loses_context;
  if (context_lost) stream_order().host_waited_for_all();  // Nothing is running any more.
  return true;
}

bool allocation_fails() { return count_down(allocations_until_failure) || card_is_full; }

void run_host_function(cudaHostFn_t function, void* data) {
  in_host_function = true;
  function(data);
  in_host_function = false;
}

GPUSIM_EXPORT cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
GPUSIM_EXPORT cudaError_t cudaPeekAtLastError() { return last_error; }
GPUSIM_EXPORT const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
GPUSIM_EXPORT const char* cudaGetErrorString(cudaError_t error) {
  return text_of(error).description;
}

GPUSIM_EXPORT void gpusimReadCounters(Counters* counters) {
  infallible_api(__func__, [&] { *counters = totals(); });
}

GPUSIM_EXPORT void gpusimResetCounters() {
  infallible_api(__func__, [] {
    totals() = {.live_device_bytes = totals().live_device_bytes,
                .live_pinned_bytes = totals().live_pinned_bytes,
                .live_handles = totals().live_handles};
  });
}

GPUSIM_EXPORT void gpusimFailAllocation(uint64_t nth) {
  infallible_api(__func__, [&] { allocations_until_failure = nth; });
}

// Every allocation fails for as long as this holds.
GPUSIM_EXPORT void gpusimFillCard(bool full) {
  infallible_api(__func__, [&] { card_is_full = full; });
}

GPUSIM_EXPORT void gpusimFailCall(uint64_t nth) {
  infallible_api(__func__, [&] {
    calls_until_failure = nth;
    failure_loses_context = context_lost = false;
  });
}

// As gpusimFailCall, but every later call fails too, until either function is called again.
GPUSIM_EXPORT void gpusimLoseContext(uint64_t nth) {
  gpusimFailCall(nth);
  infallible_api(__func__, [] { failure_loses_context = true; });
}

GPUSIM_EXPORT void gpusimFailurePending(bool* pending) {
  infallible_api(__func__,
                 [&] { *pending = calls_until_failure + allocations_until_failure != 0; });
}

// Every function of the real libraries that is not defined here ends up in this one.
GPUSIM_EXPORT void gpusimMissing(const char* name) { fault(format("%s is not modelled", name)); }

}  // namespace gpusim
