#pragma once

#include "cpu_kernels/reference/sample.h"

namespace winnow {

void sample_tuned(const SamplePlan& plan, const SampleAddresses& inputs,
                  const HostSampleResults& results, CpuContext& context);

}  // namespace winnow
