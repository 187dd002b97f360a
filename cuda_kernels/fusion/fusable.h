// The primitives that a generated kernel can compute in place of their own launches.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/plans/elementwise.h"
#include "core/plans/indexing.h"
#include "core/plans/layout.h"
#include "core/plans/nms.h"
#include "core/plans/normalize.h"
#include "core/plans/reduce.h"
#include "core/plans/scan.h"
#include "core/plans/topk.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// An integer tensor whose elements are sizes on the device.
struct SizesPlan {
  Shape values;
};

// NonMaxSuppression, with the count that it sets.
struct CountedNmsPlan : NmsPlan {
  Dim count;
};

struct Fusable {
  std::variant<ElementwisePlan, StridedView, IndexPlan, ConcatPlan, PadPlan, FillPlan, RangePlan,
               SizesPlan, ReducePlan, SoftmaxPlan, ScanPlan, TopKPlan, CountedNmsPlan>
      plan;
  DType type;                     // Of the output.
  std::vector<DeviceRef> inputs;  // As the plan's launcher takes them.
  DeviceRef output;

  // A selection's further output and its scratch, as cuda_kernels/select/select_layout.h lists
  // them.
  std::vector<DeviceRef> others;
};

// Calls `visit` with each DeviceRef of the form, absent ones too, always in the same order.
template <typename Form, typename Visit>
  requires std::is_same_v<std::remove_const_t<Form>, Fusable>
void for_each_ref(Form& form, Visit&& visit) {
  for (auto& input : form.inputs) visit(input);
  visit(form.output);
  for (auto& other : form.others) visit(other);
}

// Whether computing it can record a fault.
bool may_fault(const Fusable& form);

// Calls the plan's launcher, and tells the recorder what its launches compute. The launchers of
// selections do the latter themselves, since their forms name their scratch.
void launch_fusable(const Fusable& form, Recorder& recorder);

// The most elements of a row that one thread of a fused Softmax takes.
inline constexpr int kSoftmaxElementsPerThread = 8;

// What fusion needs to know of a primitive.
struct FusableFacts {
  // What may be computed in place of loading an input.
  enum class Inlining : uint8_t { kNothing, kViews, kAny };

  struct Input {
    int element_bytes;
    int reads = 1;  // How often generated code spells out the read, for one element of output.
    bool repeats = false;  // Whether a large output reads each of its elements many times.
    Inlining inlining = Inlining::kAny;
  };

  std::vector<Input> inputs;
  Shape extents;  // Their product is the number of elements, or for a line op of its input's.
  std::vector<int32_t> counts;  // The device-side counts that it depends on.

  int line_threads = 0;      // For a reduction, Softmax or CumSum: how many threads take each row.
  bool needs_check = false;  // Whether it has indices or divisors, of which any may be bad.
  bool is_large = false;     // Whether its time is that of its memory traffic, not of a launch.
  bool is_view = false;      // Whether an element is just one load.

  // TopK and NonMaxSuppression. If their last block can go on to a tail, it has `tail_threads`.
  bool is_selection = false;
  int tail_threads = 0;
};

// Nothing where only its own launches can do the work, or do it well.
std::optional<FusableFacts> facts_of(const Fusable& form, const Recorder& recorder);

}  // namespace winnow
