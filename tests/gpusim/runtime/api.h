// What every entry point of the stand-in runtime shares.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <memory>

#include "tests/gpusim/report.h"
#include "tests/gpusim/runtime/contexts.h"

#define GPUSIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace gpusim {

// Run `body` under the lock. It returns an error by throwing a cudaError_t. Only api() counts
// towards fail_call(); infallible_api() is for the calls that release things.
cudaError_t api(const char* name, const std::function<void()>& body);
cudaError_t infallible_api(const char* name, const std::function<void()>& body);

// The name of the entry point that this thread is in.
const char* current_call();

inline void require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!condition) throw otherwise;
}

[[noreturn]] void not_modelled(const std::string& what);

// Whether a countdown, which 0 leaves off, ends with this step.
inline bool count_down(uint64_t& remaining) { return remaining != 0 && --remaining == 0; }

// Count a call or an allocation, and say whether it is the one chosen to fail.
bool call_fails();
bool allocation_fails();

// Runs a callback of the program's, which may not call CUDA.
void run_host_function(cudaHostFn_t function, void* data);

// The objects behind one kind of handle. A handle is a serial number, so a stale one is noticed.
template <typename Handle, typename Object>
class Handles {
 public:
  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(++next_);
    objects_[handle] = std::move(object);
    ++totals().live_handles;
    return handle;
  }

  const std::shared_ptr<Object>& share(Handle handle) const {
    require(handle != nullptr, cudaErrorInvalidResourceHandle);
    const auto found = objects_.find(handle);
    if (found == objects_.end()) {
      fault(format("%s: the handle %p was destroyed or never created", current_call(),
                   static_cast<void*>(handle)));
    }
    return found->second;
  }

  Object& operator[](Handle handle) const { return *share(handle); }

  void remove(Handle handle) {
    share(handle);
    objects_.erase(handle);
    --totals().live_handles;
  }

  const std::map<Handle, std::shared_ptr<Object>>& all() const { return objects_; }

 private:
  std::map<Handle, std::shared_ptr<Object>> objects_;
  uintptr_t next_ = 0x1000;  // Above the default streams' handles.
};

}  // namespace gpusim
