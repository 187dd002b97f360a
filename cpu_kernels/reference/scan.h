#pragma once

#include "core/plans/scan.h"

namespace winnow {

void cumsum_reference(const ScanPlan& plan, const Tensor& x, Tensor& y);
void cumprod_reference(const ScanPlan& plan, const Tensor& x, Tensor& y);

}  // namespace winnow
