// Graphs that are built node by node, child graphs, user objects, and what ends a capture.
#include <atomic>
#include <chrono>
#include <thread>

#include "tests/gpusim/tests/append_digit.h"

namespace gpusim {
namespace {

cudaGraph_t new_graph() {
  cudaGraph_t graph = nullptr;
  ok(cudaGraphCreate(&graph, 0));
  return graph;
}

cudaGraphNode_t add_digit(cudaGraph_t graph, cudaGraphNode_t after, int* number, int digit) {
  const AppendDigit call{number, digit};
  cudaGraphNode_t node = nullptr;
  ok(cudaGraphAddKernelNode(&node, graph, &after, after != nullptr, &call.parameters));
  return node;
}

cudaGraphNode_t add_child(cudaGraph_t graph, cudaGraphNode_t after, cudaGraph_t child) {
  cudaGraphNode_t node = nullptr;
  ok(cudaGraphAddChildGraphNode(&node, graph, &after, after != nullptr, child));
  return node;
}

cudaGraph_t chain(int* number, std::initializer_list<int> digits) {
  const cudaGraph_t graph = new_graph();
  cudaGraphNode_t last = nullptr;
  for (const int digit : digits) last = add_digit(graph, last, number, digit);
  return graph;
}

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  ok(cudaGraphInstantiate(&executable, graph));
  return executable;
}

// A user object that says when it has been destroyed.
struct Resource {
  Resource() {
    const auto destroy = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    ok(cudaUserObjectCreate(&object, &destroyed, destroy, 1, cudaUserObjectNoDestructorSync));
  }

  void move_to(cudaGraph_t graph) const {
    ok(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  }

  bool goes_soon() const {
    for (int i = 0; i < 1000 && !destroyed; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return destroyed;
  }

  std::atomic<bool> destroyed = false;
  cudaUserObject_t object = nullptr;
};

TEST(KernelNodes, TakeALibrarysKernelAndWriteMappedMemory) {
  int* mapped = nullptr;
  ok(cudaHostAlloc(reinterpret_cast<void**>(&mapped), sizeof(int), cudaHostAllocMapped));
  *mapped = 0;
  const cudaGraph_t graph = new_graph();
  const cudaGraphNode_t node = add_digit(graph, nullptr, mapped, 1);
  const cudaGraphExec_t executable = instantiate(graph);
  const cudaStream_t stream = new_stream();
  ok(cudaGraphLaunch(executable, stream));
  const AppendDigit other{mapped, 2};
  ok(cudaGraphExecKernelNodeSetParams(executable, node, &other.parameters));
  ok(cudaGraphLaunch(executable, stream));
  expect_fault_only_if_planted("host read of pinned memory.*append_digit", [&](bool planted) {
    if (!planted) ok(cudaStreamSynchronize(stream));
    EXPECT_EQ(*mapped, 12);
  });
}

TEST(ChildGraphs, AreClonedAndRunBetweenTheirNeighbours) {
  int* number = zeros(1);
  const cudaGraph_t child = chain(number, {2, 3});
  const cudaGraph_t parent = new_graph();
  const cudaGraphNode_t node = add_child(parent, add_digit(parent, nullptr, number, 1), child);
  add_digit(parent, node, number, 4);
  ok(cudaGraphDestroy(child));
  const cudaGraphExec_t executable = instantiate(parent);
  const cudaStream_t stream = new_stream();
  ok(cudaGraphLaunch(executable, stream));

  EXPECT_NE(cudaGraphExecChildGraphNodeSetParams(executable, node, chain(number, {9})),
            cudaSuccess);
  cudaGetLastError();
  ok(cudaGraphExecChildGraphNodeSetParams(executable, node, chain(number, {7, 8})));
  ok(cudaGraphLaunch(executable, stream));
  EXPECT_EQ(download(number, 1)[0], 12341784);
}

TEST(ChildGraphs, NeedTheirEdges) {
  expect_fault_only_if_planted("missing order", [](bool planted) {
    int* number = zeros(1);
    const cudaGraph_t parent = new_graph();
    const cudaGraphNode_t node = add_child(parent, nullptr, chain(number, {1}));
    add_digit(parent, planted ? nullptr : node, number, 2);
    ok(cudaGraphLaunch(instantiate(parent), new_stream()));
  });
}

TEST(ChildGraphs, MayNotAllocate) {
  const cudaStream_t stream = new_stream();
  void* memory = nullptr;
  cudaGraph_t child = nullptr;
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ok(cudaMallocAsync(&memory, 4, stream));
  ok(cudaFreeAsync(memory, stream));
  ok(cudaStreamEndCapture(stream, &child));
  cudaGraphNode_t node = nullptr;
  EXPECT_NE(cudaGraphAddChildGraphNode(&node, new_graph(), nullptr, 0, child), cudaSuccess);
  cudaGetLastError();
}

TEST(UserObjects, CountTheirReferences) {
  Resource resource;
  const cudaGraph_t graph = new_graph();
  ok(cudaUserObjectRetain(resource.object, 2));
  ok(cudaGraphRetainUserObject(graph, resource.object, 2));
  ok(cudaUserObjectRelease(resource.object, 3));
  ok(cudaGraphReleaseUserObject(graph, resource.object));
  EXPECT_FALSE(resource.destroyed);
  if (active()) expect_fault("does not own", [&] { cudaUserObjectRelease(resource.object); });
  ok(cudaGraphReleaseUserObject(graph, resource.object));
  EXPECT_TRUE(resource.goes_soon());
}

TEST(UserObjects, PassToClonesChildrenExecutablesAndLaunches) {
  Resource resource;
  const cudaGraph_t original = chain(zeros(1), {1});
  resource.move_to(original);
  cudaGraph_t clone = nullptr;
  ok(cudaGraphClone(&clone, original));
  ok(cudaGraphDestroy(original));
  const cudaGraph_t parent = new_graph();
  add_child(parent, nullptr, clone);
  ok(cudaGraphDestroy(clone));
  const cudaGraphExec_t executable = instantiate(parent);
  ok(cudaGraphDestroy(parent));
  EXPECT_FALSE(resource.destroyed);

  const cudaStream_t stream = new_stream();
  ok(cudaGraphLaunch(executable, stream));
  ok(cudaGraphExecDestroy(executable));
  EXPECT_FALSE(active() && resource.destroyed);
  ok(cudaStreamSynchronize(stream));
  EXPECT_TRUE(resource.goes_soon());
}

TEST(UserObjects, AreReplacedByAnUpdate) {
  Resource resource;
  int* number = zeros(1);
  const cudaGraph_t first = chain(number, {1});
  resource.move_to(first);
  const cudaGraphExec_t executable = instantiate(first);
  ok(cudaGraphDestroy(first));
  EXPECT_FALSE(resource.destroyed);
  cudaGraphExecUpdateResultInfo outcome{};
  ok(cudaGraphExecUpdate(executable, chain(number, {2}), &outcome));
  EXPECT_TRUE(resource.goes_soon());
}

TEST(UserObjects, MayNotCallCudaWhenDestroyed) {
  GPUSIM_REQUIRE();
  expect_fault("cudaFree: .*destructor", [] {
    cudaUserObject_t object = nullptr;
    const auto destroy = [](void* memory) { cudaFree(memory); };
    ok(cudaUserObjectCreate(&object, allocate(1), destroy, 1, cudaUserObjectNoDestructorSync));
    ok(cudaUserObjectRelease(object));
  });
}

TEST(Captures, LendTheirGraph) {
  Resource resource;
  int* number = zeros(1);
  AppendDigit first{number, 1};
  AppendDigit last{number, 3};
  const cudaGraph_t child = chain(number, {2});
  const cudaStream_t stream = new_stream();
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  ok(first.launch(stream));
  cudaStreamCaptureStatus status{};
  cudaGraph_t lent = nullptr;
  const cudaGraphNode_t* ends = nullptr;
  ok(cudaStreamGetCaptureInfo(stream, &status, nullptr, &lent, &ends));
  if (active()) expect_fault("belongs to the capture", [&] { cudaGraphDestroy(lent); });
  resource.move_to(lent);
  cudaGraphNode_t node = add_child(lent, ends[0], child);
  ok(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                         cudaStreamSetCaptureDependencies));
  ok(last.launch(stream));
  cudaGraph_t graph = nullptr;
  ok(cudaStreamEndCapture(stream, &graph));
  const cudaGraphExec_t executable = instantiate(graph);
  ok(cudaGraphDestroy(graph));
  ok(cudaGraphLaunch(executable, stream));
  EXPECT_EQ(download(number, 1)[0], 123);
  EXPECT_FALSE(resource.destroyed);
  ok(cudaGraphExecDestroy(executable));
  EXPECT_TRUE(resource.goes_soon());
}

void expect_invalidated(cudaStream_t stream, AppendDigit& call) {
  cudaStreamCaptureStatus status{};
  ok(cudaStreamIsCapturing(stream, &status));
  EXPECT_EQ(status, cudaStreamCaptureStatusInvalidated);
  EXPECT_EQ(call.launch(stream), cudaErrorStreamCaptureInvalidated);
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(graph, nullptr);
  cudaGetLastError();
  ok(call.launch(stream));
}

TEST(Captures, EndWhenAnyThreadWaitsForTheDevice) {
  AppendDigit call{zeros(1), 1};
  const cudaStream_t stream = new_stream();
  for (const auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal,
                          cudaStreamCaptureModeRelaxed}) {
    ok(cudaStreamBeginCapture(stream, mode));
    ok(call.launch(stream));
    std::thread([] {
      EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported);
    }).join();
    expect_invalidated(stream, call);
  }
  EXPECT_EQ(download(call.number, 1)[0], 111);
}

TEST(Captures, EndWhenATestAsks) {
  GPUSIM_REQUIRE();
  AppendDigit call{zeros(1), 1};
  const cudaStream_t stream = new_stream();
  break_capture(1);
  ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  expect_invalidated(stream, call);
}

TEST(Captures, FreeOnlyWhatAGraphAllocated) {
  expect_fault_only_if_planted("cudaFreeAsync: illegal.*not allocated by a graph",
                               [](bool planted) {
                                 const cudaStream_t stream = new_stream();
                                 void* memory = nullptr;
                                 if (planted) ok(cudaMallocAsync(&memory, 4, stream));
                                 ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
                                 if (!planted) ok(cudaMallocAsync(&memory, 4, stream));
                                 ok(cudaFreeAsync(memory, stream));
                                 cudaGraph_t graph = nullptr;
                                 ok(cudaStreamEndCapture(stream, &graph));
                               });
}

TEST(PinnedMemory, WaitsForTheDeviceWhenFreed) {
  GPUSIM_REQUIRE();
  void* memory = nullptr;
  ok(cudaMallocHost(&memory, 4));
  reset_counters();
  ok(cudaFreeHost(memory));
  EXPECT_EQ(read_counters().host_syncs, 1);
}

}  // namespace
}  // namespace gpusim
