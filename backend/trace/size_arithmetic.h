// Carries sizes that are on the device through the small integer tensors that exports compute
// shapes with, so that a Reshape or Slice by such a size needs no wait.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/executor/cpu_call.h"
#include "backend/executor/slot.h"

namespace winnow {

// The step's outputs, or nothing where they cannot be written as Dims. Null inputs are absent.
std::optional<std::vector<SizeTensor>> compute_sizes(const Step& step,
                                                     std::span<Slot* const> inputs,
                                                     const CpuResources& resources);

// Known values as a host tensor of an integer or bool type.
Tensor make_size_tensor(DType type, Extents extents, const Extents& values);

}  // namespace winnow
