#include "backend/gpu/replay.h"

#include <cstring>

#include "backend/executor/size_arithmetic.h"

namespace winnow {

Extents evaluate(const Shape& shape, const RunState& state) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(state.counts));
  return extents;
}

Value Result::collect(const Schedule& schedule, const std::byte* staging, const RunState& state,
                      HostPool& memory) const {
  if (known) return *known;
  if (sizes) return make_size_tensor(type, evaluate(shape, state), evaluate(*sizes, state));
  Tensor tensor = memory.allocate(type, evaluate(shape, state));
  if (tensor.size() > 0)
    std::memcpy(tensor.mutable_data(), staging + schedule.download_offsets[download],
                tensor.bytes());
  return tensor;
}

}  // namespace winnow
