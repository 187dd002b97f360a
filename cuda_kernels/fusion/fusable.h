// The primitives that a generated kernel can compute in place of their own launches.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/plans/elementwise.h"
#include "core/plans/indexing.h"
#include "core/plans/layout.h"
#include "core/plans/normalize.h"
#include "core/plans/reduce.h"
#include "core/plans/scan.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// An integer tensor whose elements are sizes on the device.
struct SizesPlan {
  Shape values;
};

struct Fusable {
  std::variant<ElementwisePlan, StridedView, IndexPlan, ConcatPlan, PadPlan, FillPlan, RangePlan,
               SizesPlan, ReducePlan, SoftmaxPlan, ScanPlan>
      plan;
  DType type;                     // Of the output.
  std::vector<DeviceRef> inputs;  // As the plan's launcher takes them.
  DeviceRef output;
};

// Calls the plan's launcher, and tells the recorder what its launches compute.
void launch_fusable(const Fusable& form, Recorder& recorder);

// What fusion needs to know of a primitive.
struct FusableFacts {
  struct Input {
    int element_bytes;
    int reads = 1;  // How often generated code spells out the read, for one element of output.
  };

  std::vector<Input> inputs;
  Shape extents;  // Their product is the number of elements, or for a line op of its input's.
  std::vector<int32_t> counts;  // The device-side counts that it depends on.

  int line_threads = 0;  // For a reduction, Softmax or CumSum: how many threads take each row.
  bool may_fault = false;
};

// Nothing where only its own launches can do the work, or do it well.
std::optional<FusableFacts> facts_of(const Fusable& form, const Recorder& recorder);

}  // namespace winnow
