#include "backend/runtime/graph_hold_cuda.h"

#include <thread>

#include "core/errors.h"

namespace winnow {

std::shared_ptr<GraphHold> GraphHold::attach_to(cudaStream_t capturing) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check_cuda(cudaStreamGetCaptureInfo(capturing, &status, nullptr, &graph),
             "looking at the caller's capture");
  if (status != cudaStreamCaptureStatusActive)
    throw DeviceError("the capture on the caller's stream has already failed");

  auto hold = std::make_shared<GraphHold>();
  auto reference = std::make_unique<std::shared_ptr<GraphHold>>(hold);
  cudaUserObject_t object = nullptr;
  check_cuda(
      cudaUserObjectCreate(&object, reference.get(), release, 1, cudaUserObjectNoDestructorSync),
      "creating a user object");
  static_cast<void>(reference.release());
  const cudaError_t retained = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
  if (retained != cudaSuccess) cudaUserObjectRelease(object, 1);
  check_cuda(retained, "handing a user object to the caller's graph");
  return hold;
}

void GraphHold::keep(std::shared_ptr<void> owner) {
  const std::lock_guard lock(mutex_);
  if (!released_) kept_ = std::move(owner);
}

// On a thread of CUDA's, which may not call CUDA, as freeing what was kept does.
void GraphHold::release(void* hold) {
  const std::unique_ptr<std::shared_ptr<GraphHold>> reference(
      static_cast<std::shared_ptr<GraphHold>*>(hold));
  GraphHold& self = **reference;
  const std::lock_guard lock(self.mutex_);
  self.released_ = true;
  if (!self.kept_) return;
  try {
    std::thread([hold = *reference] {
      std::shared_ptr<void> dropped;
      const std::lock_guard released(hold->mutex_);
      dropped = std::move(hold->kept_);
    }).detach();
  } catch (const std::exception&) {
    return;  // With no thread to be had, what was kept stays: it owns this hold.
  }
}

}  // namespace winnow
