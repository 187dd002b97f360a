#pragma once

#include "core/cpu_context.h"
#include "core/plans/embedding_bag.h"

namespace winnow {

// `weights` and `ends` may be no tensor at all.
struct EmbeddingBagInputs {
  Tensor table;
  Tensor ids;
  Tensor weights;
  Tensor starts;
  Tensor ends;
};

// Of the ids that are in a bag and out of range, throws for the first.
void embedding_bag_reference(const EmbeddingBagPlan& plan, const EmbeddingBagInputs& inputs,
                             Tensor& y, CpuContext& context);

}  // namespace winnow
