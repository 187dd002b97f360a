#pragma once

#include "core/cpu_context.h"
#include "core/plans/topk_merge.h"

namespace winnow {

struct HostTopKList {
  Tensor values;
  Tensor indices;
};

HostTopKList merge_topk(const TopKMergePlan& plan, const HostTopKList& earlier,
                        const HostTopKList& later, CpuContext& context);

}  // namespace winnow
