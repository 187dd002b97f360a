#include "cuda_kernels/fusion/fusable.h"

#include "core/overloaded.h"

namespace winnow {

bool may_fault(const Fusable& form) {
  return std::visit(Overloaded{[](const ElementwisePlan& plan) { return plan.faults_on_zero(); },
                               [](const IndexPlan& plan) { return !plan.indexed.empty(); },
                               [](const ReducePlan& plan) {
                                 return gives_position(plan.kind) && plan.lines.length.low <= 0;
                               },
                               [](const TopKPlan& plan) {
                                 return !plan.requested.is_known() || !plan.length.is_known();
                               },
                               [](const auto&) { return false; }},
                    form.plan);
}

}  // namespace winnow
