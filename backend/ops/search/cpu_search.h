#pragma once

#include "backend/ops/search/search_plan.h"
#include "cpu_kernels/reference/topk_merge.h"

namespace winnow {

// The result is not empty.
HostTopKList search_on_cpu(CpuCall& call, const Search& search);

}  // namespace winnow
