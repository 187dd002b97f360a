#include "core/plans/elementwise.h"

#include "core/dispatch.h"

namespace winnow {
namespace {

unsigned operands_along(const ElementwisePlan& plan, std::size_t axis_from_end) {
  unsigned operands = 0;
  for (std::size_t k = 0; k < plan.operands.size(); ++k) {
    const Shape& shape = plan.operands[k].shape;
    if (axis_from_end < shape.size() && !provably_equal(shape.rbegin()[axis_from_end], 1))
      operands |= 1u << k;
  }
  return operands;
}

}  // namespace

bool ElementwisePlan::faults_on_zero() const {
  return scalar::faults_on_zero(op) && !is_floating(type);
}

std::vector<BroadcastAxis> merged_axes(const ElementwisePlan& plan) {
  std::vector<BroadcastAxis> axes;
  axes.reserve(plan.shape.size());
  for (std::size_t k = 0; k < plan.shape.size(); ++k) {
    const BroadcastAxis axis{plan.shape.rbegin()[k], operands_along(plan, k)};
    if (axis.operands == 0) continue;
    // No Dim holds the product of two device-side lengths.
    if (!axes.empty() && axes.back().operands == axis.operands &&
        (axes.back().length.is_known() || axis.length.is_known())) {
      axes.back().length = axes.back().length * axis.length;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, (1u << plan.operands.size()) - 1});
  return axes;
}

}  // namespace winnow
