#pragma once

#include "backend/schedule/schedule.h"
#include "winnow/plan.h"

namespace winnow {

// `waiter` is the step that forces the wait, or null.
PlannedSegment describe_segment(const Schedule& schedule, const Step* waiter,
                                std::string_view reason);

}  // namespace winnow
