// Streams, and the work that runs on them or is captured from them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tests/gpusim/checks/stream_order.h"
#include "tests/gpusim/runtime/api.h"
#include "tests/gpusim/runtime/user_objects.h"

namespace gpusim {

struct Graph;

struct Work {
  // Faults if a kernel has reached the memory of a device other than its own.
  void execute() const;

  cudaGraphNodeType type;
  std::string name;
  std::function<void()> run;
  std::shared_ptr<const Graph> child;  // What a child graph node does, in place of `run`.
  int device = current_device();
};

struct Node {
  Work work;
  std::vector<cudaGraphNode_t> dependencies;
  cudaGraphNode_t handle;
};

struct Graph {
  cudaGraphNode_t add(Work work, std::vector<cudaGraphNode_t> dependencies);

  std::vector<Node> nodes;  // Each after those that it depends on.
  References references;
};

inline Handles<cudaGraph_t, Graph>& graphs() { return immortal<Handles<cudaGraph_t, Graph>>(); }

struct Stream;

struct Capture {
  cudaGraph_t graph;
  const Stream* origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<cudaGraphNode_t> nodes;  // Those from streams. The program may add others itself.
  bool invalidated = false;
  bool ended = false;
};

// A place in a stream: after some executed work, or after some nodes of a capture.
struct Position {
  Clock clock;
  std::shared_ptr<Capture> capture;
  std::vector<cudaGraphNode_t> last_nodes;
  bool reported_busy = false;

  bool capturing() const { return capture != nullptr && !capture->ended; }
};

struct Stream : Position {
  unsigned flags = cudaStreamDefault;
  int device = current_device();
  Timeline timeline = stream_order().new_timeline();
};

Stream& find_stream(cudaStream_t handle);

// Runs the work now, or adds it to the stream's capture.
void enqueue(cudaStream_t handle, Work work);

// Makes the stream's next work follow what the legacy default stream's rules say it follows.
void order_with_default_stream(Stream& stream);

// These count as the host waiting.
void wait_for_stream(cudaStream_t handle);
void wait_for_device();

bool is_being_captured(cudaGraph_t graph);

// Faults if a capture's mode forbids this thread the calls that may wait or allocate.
void forbid_during_capture();
[[noreturn]] void fault_in_capture(const std::string& why);

}  // namespace gpusim
