// Streams, events and capture.
#include "tests/gpusim/runtime/streams.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tests/gpusim/runtime/work.h"

namespace gpusim {
namespace {

// An event's elapsed time is this for each record in between. It says nothing about speed.
constexpr float kMillisecondsPerRecord = 0.001f;

struct Event : Position {
  unsigned flags = cudaEventDefault;
  int device = current_device();
  uint64_t serial = 0;  // Of its last record.
};

struct State {
  Handles<cudaStream_t, Stream> streams;
  Handles<cudaEvent_t, Event> events;
  // By device.
  std::map<int, Stream> legacy;
  std::map<int, Clock> destroyed_streams;  // Their work, which the legacy stream must still follow.
  std::vector<std::shared_ptr<Capture>> captures;
  uint64_t records = 0;
  uint64_t captures_until_break = 0;
};

State& state() { return immortal<State>(); }

thread_local cudaStreamCaptureMode thread_capture_mode = cudaStreamCaptureModeGlobal;

bool is_legacy(const Stream& stream) {
  const auto legacy = state().legacy.find(stream.device);
  return legacy != state().legacy.end() && &legacy->second == &stream;
}

bool is_blocking(const Stream& stream) { return (stream.flags & cudaStreamNonBlocking) == 0; }

Event& executed_event(cudaEvent_t handle) {
  Event& event = state().events[handle];
  if (event.capturing()) fault_in_capture("the event was recorded in a capture");
  return event;
}

Stream& executing_stream(cudaStream_t handle) {
  Stream& stream = find_stream(handle);
  if (stream.capturing()) fault_in_capture("the stream is being captured");
  order_with_default_stream(stream);
  return stream;
}

// Success tells the host as much as a wait does. With a seed, work that nothing has waited for is
// not ready the first time, as it would seldom be on hardware.
void query(Position& position) {
  forbid_during_capture();
  const bool early = options().seed != 0 && !stream_order().host_follows(position.clock);
  position.reported_busy = early && !position.reported_busy;
  require(!position.reported_busy, cudaErrorNotReady);
  stream_order().host_waited(position.clock);
}

void require_valid(const Capture& capture) {
  require(!capture.invalidated, cudaErrorStreamCaptureInvalidated);
}

// A wait for the whole device conflicts with every capture, in every mode. A program cannot know of
// another thread's capture, so that is an error for both to handle, and no fault.
void invalidate_captures() {
  bool conflicts = false;
  for (const std::shared_ptr<Capture>& capture : state().captures) {
    if (capture->origin->device != current_device()) continue;
    if (capture->thread == std::this_thread::get_id())
      fault_in_capture("this thread is capturing a stream of the device");
    capture->invalidated = conflicts = true;
  }
  require(!conflicts, cudaErrorStreamCaptureUnsupported);
}

void wait_in_capture(Stream& stream, const Event& event) {
  require_valid(*event.capture);
  if (is_legacy(stream)) fault_in_capture("the legacy stream cannot join a capture");
  if (!stream.capturing()) {
    stream.capture = event.capture;
    stream.last_nodes.clear();
  }
  if (stream.capture != event.capture) fault_in_capture("it would merge two captures");
  for (const cudaGraphNode_t node : event.last_nodes) {
    if (std::count(stream.last_nodes.begin(), stream.last_nodes.end(), node) == 0) {
      stream.last_nodes.push_back(node);
    }
  }
}

void check_all_joined(const Stream& origin) {
  std::set<cudaGraphNode_t> joined(origin.last_nodes.begin(), origin.last_nodes.end());
  const std::vector<Node>& nodes = graphs()[origin.capture->graph].nodes;
  const std::set<cudaGraphNode_t> captured(origin.capture->nodes.begin(),
                                           origin.capture->nodes.end());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!joined.contains(node->handle)) {
      if (!captured.contains(node->handle)) continue;
      fault_in_capture(node->work.name + " is on a forked stream that was never joined");
    }
    joined.insert(node->dependencies.begin(), node->dependencies.end());
  }
}

}  // namespace

Stream& find_stream(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return state().legacy[current_device()];
  if (handle != cudaStreamPerThread) return state().streams[handle];
  thread_local auto& own_streams = *new std::map<int, cudaStream_t>;  // For use as threads end.
  cudaStream_t& own = own_streams[current_device()];
  if (own == nullptr) own = state().streams.add(std::make_shared<Stream>());
  return state().streams[own];
}

void order_with_default_stream(Stream& stream) {
  if (!is_legacy(stream)) {
    const auto legacy = state().legacy.find(stream.device);
    if (is_blocking(stream) && legacy != state().legacy.end())
      stream_order().join(stream.clock, legacy->second.clock);
    return;
  }
  for (const auto& [handle, other] : state().streams.all()) {
    if (!is_blocking(*other) || other->device != stream.device) continue;
    if (other->capturing()) fault_in_capture("the legacy stream would wait for a captured stream");
    stream_order().join(stream.clock, other->clock);
  }
  stream_order().join(stream.clock, state().destroyed_streams[stream.device]);
}

void Work::execute() const {
  run();
  if (type != cudaGraphNodeTypeKernel) return;
  for (const std::shared_ptr<Allocation>& allocation : memory().touched()) {
    if (allocation->kind != Allocation::kDevice || allocation->device == device) continue;
    fault(format("%s: it runs on device %d, but %s is on device %d", name.c_str(), device,
                 allocation->describe().c_str(), allocation->device));
  }
}

void enqueue(cudaStream_t handle, Work work) {
  Stream& stream = find_stream(handle);
  require(work.type != cudaGraphNodeTypeKernel || work.device == stream.device,
          cudaErrorInvalidResourceHandle);
  if (stream.capturing()) {
    require_valid(*stream.capture);
    stream.last_nodes = {graphs()[stream.capture->graph].add(std::move(work), stream.last_nodes)};
    stream.capture->nodes.push_back(stream.last_nodes[0]);
    return;
  }
  order_with_default_stream(stream);
  work.execute();
  stream_order().finish_operation(work.name, stream.timeline, stream.clock);
}

Work host_work(cudaHostFn_t function, void* data) {
  require(function != nullptr);
  return {cudaGraphNodeTypeHost, "a host function", [function, data] {
            stream_order().unguard_all();
            run_host_function(function, data);
          }};
}

void wait_for_stream(cudaStream_t handle) {
  stream_order().host_waited(executing_stream(handle).clock);
  count({.host_syncs = 1});
}

void wait_for_device() {
  stream_order().host_waited_for_all();
  count({.host_syncs = 1});
}

bool is_being_captured(cudaGraph_t graph) {
  return std::any_of(state().captures.begin(), state().captures.end(),
                     [&](const auto& capture) { return capture->graph == graph; });
}

void forbid_during_capture() {
  if (thread_capture_mode == cudaStreamCaptureModeRelaxed) return;
  for (const std::shared_ptr<Capture>& capture : state().captures) {
    if (capture->thread == std::this_thread::get_id()) {
      if (capture->mode != cudaStreamCaptureModeRelaxed)
        fault_in_capture("this thread is capturing");
    } else if (capture->mode == cudaStreamCaptureModeGlobal &&
               thread_capture_mode == cudaStreamCaptureModeGlobal) {
      fault_in_capture("another thread is capturing in the global mode");
    }
  }
}

void fault_in_capture(const std::string& why) {
  std::string message =
      format("%s: illegal during stream capture: %s", current_call(), why.c_str());
  if (!state().captures.empty()) {
    const std::vector<Node>& nodes = graphs()[state().captures.back()->graph].nodes;
    if (!nodes.empty()) message += "\n  last captured: " + nodes.back().work.name;
  }
  fault(message);
}

GPUSIM_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api(__func__, [&] {
    require(stream != nullptr && flags <= cudaStreamNonBlocking);
    *stream = state().streams.add(std::make_shared<Stream>());
    find_stream(*stream).flags = flags;
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

GPUSIM_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

GPUSIM_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return infallible_api(__func__, [&] {
    const Stream& stream = state().streams[handle];
    if (stream.capturing() && stream.capture->origin == &stream) {
      fault_in_capture("the stream's capture was never ended");
    }
    if (is_blocking(stream))
      stream_order().join(state().destroyed_streams[stream.device], stream.clock);
    state().streams.remove(handle);
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return api(__func__, [&] { *flags = find_stream(stream).flags; });
}

GPUSIM_EXPORT cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return api(__func__, [&] { *id = find_stream(stream).timeline; });
}

GPUSIM_EXPORT cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return api(__func__, [&] { *device = find_stream(stream).device; });
}

GPUSIM_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api(__func__, [&] {
    executing_stream(stream);
    forbid_during_capture();
    wait_for_stream(stream);
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return api(__func__, [&] { query(executing_stream(stream)); });
}

GPUSIM_EXPORT cudaError_t cudaDeviceSynchronize() {
  return api(__func__, [] {
    invalidate_captures();
    wait_for_device();
  });
}

// Nothing is freed: a program that ends with this call goes on to no other.
GPUSIM_EXPORT cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }

GPUSIM_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited,
                                              unsigned flags) {
  return api(__func__, [&] {
    if (flags != cudaEventWaitDefault) not_modelled("external event waits");
    Stream& stream = find_stream(handle);
    const Event& event = state().events[awaited];
    if (event.capturing()) return wait_in_capture(stream, event);
    if (stream.capturing() && event.serial != 0) {
      fault_in_capture("the event was recorded outside the capture");
    }
    stream_order().join(stream.clock, event.clock);
  });
}

GPUSIM_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function,
                                             void* data) {
  return api(__func__, [&] { enqueue(stream, host_work(function, data)); });
}

GPUSIM_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api(__func__, [&] {
    require(event != nullptr);
    *event = state().events.add(std::make_shared<Event>());
    state().events[*event].flags = flags;
  });
}

GPUSIM_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

GPUSIM_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return infallible_api(__func__, [&] { state().events.remove(event); });
}

GPUSIM_EXPORT cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t on) {
  return api(__func__, [&] {
    Event& event = state().events[handle];
    Stream& stream = find_stream(on);
    require(event.device == stream.device, cudaErrorInvalidResourceHandle);
    if (stream.capturing()) {
      require_valid(*stream.capture);
    } else {
      order_with_default_stream(stream);
    }
    static_cast<Position&>(event) = stream;
    event.serial = ++state().records;
  });
}

GPUSIM_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream,
                                                   unsigned flags) {
  if (flags == cudaEventRecordDefault) return cudaEventRecord(event, stream);
  return api(__func__, [] { not_modelled("external event records"); });
}

GPUSIM_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api(__func__, [&] { query(executed_event(event)); });
}

GPUSIM_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api(__func__, [&] {
    forbid_during_capture();
    stream_order().host_waited(executed_event(event).clock);
    count({.host_syncs = 1});
  });
}

GPUSIM_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start,
                                               cudaEvent_t end) {
  return api(__func__, [&] {
    const auto serial = [](cudaEvent_t handle) -> int64_t {
      const Event& event = executed_event(handle);
      require(event.serial != 0 && (event.flags & cudaEventDisableTiming) == 0,
              cudaErrorInvalidResourceHandle);
      return event.serial;
    };
    *milliseconds = (serial(end) - serial(start)) * kMillisecondsPerRecord;
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return api(__func__, [&] {
    Stream& stream = find_stream(handle);
    if (is_legacy(stream)) fault_in_capture("the legacy stream cannot be captured");
    if (stream.capturing()) fault_in_capture("the stream is already being captured");
    stream.capture =
        std::make_shared<Capture>(Capture{graphs().add(std::make_shared<Graph>()), &stream, mode});
    stream.last_nodes.clear();
    stream.capture->invalidated = count_down(state().captures_until_break);
    state().captures.push_back(stream.capture);
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return infallible_api(__func__, [&] {
    Stream& stream = find_stream(handle);
    require(stream.capturing(), cudaErrorIllegalState);
    Capture& capture = *stream.capture;
    if (capture.origin != &stream) fault_in_capture("the capture began on another stream");
    if (capture.mode != cudaStreamCaptureModeRelaxed &&
        capture.thread != std::this_thread::get_id()) {
      fault_in_capture("the capture began on another thread");
    }
    if (!capture.invalidated) check_all_joined(stream);
    capture.ended = true;
    std::erase(state().captures, stream.capture);
    if (call_fails() || capture.invalidated) graphs().remove(std::exchange(capture.graph, nullptr));
    if (graph != nullptr) *graph = capture.graph;
    require_valid(capture);
    require(capture.graph != nullptr, cudaErrorUnknown);
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle,
                                                   cudaStreamCaptureStatus* status,
                                                   unsigned long long* id, cudaGraph_t* graph,
                                                   const cudaGraphNode_t** last_nodes,
                                                   const cudaGraphEdgeData** edges,
                                                   size_t* node_count) {
  return api(__func__, [&] {
    const Stream& stream = find_stream(handle);
    for (const std::shared_ptr<Capture>& capture : state().captures) {
      require(!is_legacy(stream) || !is_blocking(*capture->origin) ||
                  capture->origin->device != stream.device,
              cudaErrorStreamCaptureImplicit);
    }
    *status = stream.capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    if (!stream.capturing()) return;
    if (stream.capture->invalidated) {
      *status = cudaStreamCaptureStatusInvalidated;
      return;
    }
    if (id != nullptr) *id = reinterpret_cast<uintptr_t>(stream.capture->graph);
    if (graph != nullptr) *graph = stream.capture->graph;
    if (last_nodes != nullptr) *last_nodes = stream.last_nodes.data();
    if (node_count != nullptr) *node_count = stream.last_nodes.size();
    if (edges != nullptr) {
      thread_local std::vector<cudaGraphEdgeData> plain_edges;
      plain_edges.resize(stream.last_nodes.size());
      *edges = plain_edges.data();
    }
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t handle,
                                                              cudaGraphNode_t* nodes,
                                                              const cudaGraphEdgeData* edges,
                                                              size_t count, unsigned flags) {
  return api(__func__, [&] {
    if (edges != nullptr) not_modelled("edge data");
    Stream& stream = find_stream(handle);
    require(stream.capturing(), cudaErrorIllegalState);
    require_valid(*stream.capture);
    std::set<cudaGraphNode_t> last(nodes, nodes + count);
    if (flags == cudaStreamAddCaptureDependencies)
      last.insert(stream.last_nodes.begin(), stream.last_nodes.end());
    stream.last_nodes.assign(last.begin(), last.end());
  });
}

GPUSIM_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                                cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

GPUSIM_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return infallible_api(__func__, [&] { std::swap(*mode, thread_capture_mode); });
}

GPUSIM_EXPORT void gpusimBreakCapture(uint64_t nth) {
  infallible_api(__func__, [&] { state().captures_until_break = nth; });
}

}  // namespace gpusim
