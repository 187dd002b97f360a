#pragma once

#include <memory>
#include <optional>

#include "core/shape.h"
#include "winnow/value.h"

namespace winnow {

struct Buffer;

// A tensor as the GPU has it, or will have it once the recorded launches have run.
struct Remote {
  DType type = DType::kUndefined;
  Shape shape;

  // Null for a tensor of sizes that no kernel has needed yet.
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;

  // The elements of a small integer tensor that was computed from sizes on the device.
  std::optional<Shape> sizes;

  // When planning without a GPU, the CPU's result, to stand in for a download.
  std::optional<Tensor> stand_in;
};

// Where one value is during a run: on the host, on the device, or both.
struct Slot {
  std::optional<Value> host;
  std::shared_ptr<Remote> remote;

  // Whether its elements may differ between runs that have the same plan.
  bool varies = false;

  // Which of the model's inputs it is, if any.
  int input = -1;

  bool filled() const { return host || remote; }
};

}  // namespace winnow
