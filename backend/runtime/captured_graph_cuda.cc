#include "backend/runtime/captured_graph_cuda.h"

#include <algorithm>

namespace winnow {
namespace {

bool is_callers(const Schedule& schedule, const DeviceRef& ref) {
  return ref && schedule.segment.buffers[ref.buffer].home == BufferSpec::Home::kCaller;
}

bool touches_callers(const Schedule& schedule, const Launch& launch) {
  return std::any_of(launch.uses.begin(), launch.uses.end(),
                     [&](const Launch::Use& use) { return is_callers(schedule, use.ref); });
}

cudaGraphNode_t last_captured_node(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, nullptr, &count),
             "capturing a graph");
  return nodes[0];
}

}  // namespace

bool CapturedGraph::can_capture(const Schedule& schedule) {
  for (const Task& task : schedule.segment.tasks)
    for (const Launch& launch : task.launches)
      if (launch.kind != Launch::Kind::kKernel && touches_callers(schedule, launch)) return false;
  for (const auto* transfers : {&schedule.uploads, &schedule.downloads})
    for (const Transfer& transfer : *transfers)
      if (is_callers(schedule, transfer.device)) return false;
  return true;
}

CapturedGraph::CapturedGraph(const Enqueuer& enqueuer)
    : bindings_(enqueuer.addresses.bindings.begin(), enqueuer.addresses.bindings.end()) {
  const auto end_capture = [&] {
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(enqueuer.stream, &graph);
    graph_.reset(graph);
    return status;
  };
  // Thread-local, so that other threads' allocations do not break the capture.
  check_cuda(cudaStreamBeginCapture(enqueuer.stream, cudaStreamCaptureModeThreadLocal),
             "capturing a graph");
  try {
    enqueuer.enqueue_all([&](const Launch& launch) {
      if (touches_callers(enqueuer.addresses.schedule, launch))
        bound_kernels_.push_back({&launch, last_captured_node(enqueuer.stream)});
    });
  } catch (...) {
    if (end_capture() != cudaSuccess) cudaGetLastError();
    throw;
  }
  check_cuda(end_capture(), "capturing a graph");

  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiate(&executable, graph_.get()), "instantiating a graph");
  executable_.reset(executable);
}

void CapturedGraph::launch(const Addresses& addresses, cudaStream_t stream) {
  const std::span<void* const> bindings = addresses.bindings;
  if (!std::equal(bindings.begin(), bindings.end(), bindings_.begin(), bindings_.end())) {
    bindings_.clear();  // If patching fails half way, the next launch starts it again.
    for (const auto& [launch, node] : bound_kernels_) {
      const KernelCall call(*launch, addresses);
      check_cuda(cudaGraphExecKernelNodeSetParams(executable_.get(), node, &call.parameters()),
                 "updating a graph");
    }
    bindings_.assign(bindings.begin(), bindings.end());
  }
  check_cuda(cudaGraphLaunch(executable_.get(), stream), "launching a graph");
}

}  // namespace winnow
