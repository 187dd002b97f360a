#pragma once

#include <span>
#include <vector>

#include "backend/executor/cpu_call.h"
#include "backend/trace/tracer.h"

namespace winnow {

// Thrown where the shape rule reads an input that only the device has.
struct InputOnDevice {
  int input;
};

// Records a step's launches and gives its outputs. Null inputs are absent. If it throws, as with
// SizeOnDevice, InputOnDevice or Declined, nothing was recorded.
std::vector<Slot> call_cuda(const Step& step, std::span<Slot* const> inputs, Tracer& tracer,
                            const CpuResources& resources);

}  // namespace winnow
