#pragma once

#include <array>

#include "core/plans/sample.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct DeviceSampleResults {
  DeviceRef tokens;
  DeviceRef probabilities;
  DeviceRef logprobs;
  DeviceRef top_tokens;
  DeviceRef top_logprobs;
};

// One or two launches, and another for log-probabilities. There is at least one row. `greatest_k`
// only picks the regime, and is 0 unless the host knows that every row has a top k.
void launch_sample(const SamplePlan& plan, int64_t greatest_k,
                   const std::array<DeviceRef, kSampleOperands>& inputs,
                   const DeviceSampleResults& results, Recorder& recorder);

}  // namespace winnow
