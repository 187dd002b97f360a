// The calls that record launches; see evaluate_call.
#pragma once

#include "backend/trace/call.h"

namespace winnow {

Outcome record_step(const Step& step, const CallTerms& terms, Operands operands,
                    const LaunchLimits& limits, const CpuResources& cpu);

Outcome record_own_work(const CallTerms& terms, const Facts& operand, const LaunchLimits& limits);

}  // namespace winnow
