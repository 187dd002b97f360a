// What a finished trace leaves behind, so that later runs need not visit a node.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "allocator/host_pool.h"
#include "backend/runtime/gpu.h"
#include "winnow/session.h"

namespace winnow {

// How one value reaches the host once a schedule has run.
struct Result {
  std::optional<Value> known;  // It never was on the device.

  DType type = DType::kUndefined;
  Shape shape;
  std::optional<Shape> sizes;  // Its elements follow from the counts.
  int download = -1;           // Otherwise, which of the segment's downloads holds them.
};

struct Replay {
  std::shared_ptr<const Schedule> schedule;  // Null where there is nothing to launch.
  std::vector<Result> outputs;
  RunStats stats;
  bool reusable = false;  // Whether it serves every run that has the same key.
};

// A replay that has been put on a queue. Both must outlive it.
class Submission {
 public:
  Submission(const Replay& replay, Queue& queue, std::span<const Tensor* const> inputs,
             std::span<void* const> bindings, bool allow_graph);

  bool used_graph() const { return used_graph_; }

  // Throws the error that a kernel recorded, if any.
  RunState wait() const;

  // After the wait.
  Value collect(const Result& result, const RunState& state, HostPool& memory) const;

 private:
  const Schedule* schedule_;
  Queue* queue_;
  std::byte* staging_ = nullptr;
  bool used_graph_ = false;
};

Extents evaluate(const Shape& shape, const RunState& state);

int64_t capacity_bytes(DType type, const Shape& shape);

// Nothing where that is a product of different counts.
std::optional<Dim> actual_bytes(DType type, const Shape& shape);

}  // namespace winnow
