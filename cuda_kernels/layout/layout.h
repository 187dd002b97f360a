// Launchers of the ops that arrange or generate elements. Each makes at most one launch, unless
// it says otherwise. `y` is aligned to 16 bytes, as a new buffer is.
#pragma once

#include "core/plans/layout.h"
#include "cuda_kernels/launch.h"

namespace winnow {

inline constexpr int kMaxPadAxes = 8;
inline constexpr int kConcatInputsPerLaunch = 32;

void launch_strided_copy(const StridedView& view, int element_bytes, DeviceRef x, DeviceRef y,
                         Recorder& recorder);

// The same into new scratch, for a kernel that needs its input dense.
inline DeviceRef copy_to_scratch(const StridedView& view, DType type, DeviceRef x,
                                 Recorder& recorder) {
  const DeviceRef copy = recorder.scratch(capacity(view.extents) * dtype_size(type));
  if (capacity(view.extents) > 0) launch_strided_copy(view, dtype_size(type), x, copy, recorder);
  return copy;
}

// Inputs beyond kConcatInputsPerLaunch are first joined in groups, with a launch for each.
void launch_concat(const ConcatPlan& plan, int element_bytes, std::span<const DeviceRef> inputs,
                   DeviceRef y, Recorder& recorder);

// The plan has at most kMaxPadAxes. With no `constant`, it is zero.
void launch_pad(const PadPlan& plan, int element_bytes, DeviceRef x, DeviceRef constant,
                DeviceRef y, Recorder& recorder);

void launch_fill(const FillPlan& plan, DeviceRef y, Recorder& recorder);

void launch_range(const RangePlan& plan, DeviceRef y, Recorder& recorder);

// There is no `x` if the plan has a value.
void launch_band(const BandPlan& plan, int element_bytes, DeviceRef x, DeviceRef y,
                 Recorder& recorder);

// `values` is [off, on].
void launch_one_hot(const OneHotPlan& plan, const DeviceTensor& indices, const DeviceTensor& values,
                    DeviceRef y, Recorder& recorder);

void launch_reverse_sequence(const ReverseSequencePlan& plan, int element_bytes, DeviceRef x,
                             DeviceRef lengths, DeviceRef y, Recorder& recorder);

}  // namespace winnow
