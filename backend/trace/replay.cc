#include "backend/trace/replay.h"

#include <cstring>

#include "backend/trace/size_arithmetic.h"

namespace winnow {

Extents evaluate(const Shape& shape, const RunState& state) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(state.counts));
  return extents;
}

int64_t capacity_bytes(DType type, const Shape& shape) {
  return checked_mul(capacity(shape), dtype_size(type));
}

std::optional<Dim> actual_bytes(DType type, const Shape& shape) {
  try {
    return product(shape) * dtype_size(type);
  } catch (const SizeOnDevice&) {
    return std::nullopt;
  }
}

Submission::Submission(const Replay& replay, Queue& queue, std::span<const Tensor* const> inputs,
                       std::span<void* const> bindings, bool allow_graph)
    : schedule_(replay.schedule.get()), queue_(&queue) {
  if (schedule_ == nullptr) return;
  staging_ = queue.reserve(*schedule_);
  schedule_->stage(staging_, inputs);
  if (allow_graph) {
    used_graph_ = queue.replay(replay.schedule, bindings);
  } else {
    queue.submit(*schedule_, bindings);
  }
}

RunState Submission::wait() const {
  if (schedule_ == nullptr) return {};  // With nothing launched, every count is still zero.
  queue_->wait();
  return schedule_->check(staging_);
}

Value Submission::collect(const Result& result, const RunState& state, HostPool& memory) const {
  if (result.known) return *result.known;
  Extents extents = evaluate(result.shape, state);
  if (result.sizes) return make_size_tensor(result.type, extents, evaluate(*result.sizes, state));
  Tensor tensor = memory.allocate(result.type, std::move(extents));
  if (tensor.size() > 0)
    std::memcpy(tensor.mutable_data(), staging_ + schedule_->download_offsets[result.download],
                tensor.bytes());
  return tensor;
}

}  // namespace winnow
