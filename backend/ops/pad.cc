#include "backend/ops/layout.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/layout.h"
#include "cpu_kernels/tuned/layout.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"

namespace winnow {
namespace {

constexpr int kConstantInput = 2;

struct PaddedAxis {
  Dim length;
  Dim before = 0;
  Dim after = 0;

  bool is_untouched() const { return provably_equal(before, 0) && provably_equal(after, 0); }
  Dim padded_length() const { return length + before + after; }
};

PadMode pad_mode(std::string_view name) {
  if (name == "constant") return PadMode::kConstant;
  if (name == "edge") return PadMode::kEdge;
  if (name == "reflect") return PadMode::kReflect;
  if (name == "wrap") return PadMode::kWrap;
  throw invalid("mode '{}' is none of constant, edge, reflect and wrap", name);
}

std::vector<PaddedAxis> padded_axes(const OpCall& call) {
  const Shape x = call.shape(0);
  const Shape pads = call.dims(1);
  const std::vector<int> axes = axes_or_leading(call, 3, std::ssize(x), std::ssize(x));
  if (pads.size() != 2 * axes.size())
    throw invalid("pads {} do not fit {} axes", to_string(pads), axes.size());
  std::vector<PaddedAxis> result;
  for (const Dim& length : x) result.push_back({length});
  for (std::size_t i = 0; i < axes.size(); ++i)
    result[axes[i]] = {x[axes[i]], pads[i], pads[axes.size() + i]};
  return result;
}

// Joins each untouched axis to the one before it, if that is untouched too or pads a constant.
std::vector<PaddedAxis> merge_axes(const std::vector<PaddedAxis>& axes, PadMode mode) {
  std::vector<PaddedAxis> result = {{1}};
  for (const PaddedAxis& axis : axes) {
    PaddedAxis& last = result.back();
    const bool joins = axis.is_untouched() && (mode == PadMode::kConstant || last.is_untouched());
    if (joins && axis.length.is_known()) {
      last = {last.length * axis.length, last.before * axis.length, last.after * axis.length};
    } else if (last.is_untouched() && provably_equal(last.length, 1)) {
      last = axis;
    } else {
      result.push_back(axis);
    }
  }
  return result;
}

PadPlan lower(const std::vector<PaddedAxis>& axes, PadMode mode) {
  Shape lengths;
  for (const PaddedAxis& axis : axes) lengths.push_back(axis.length);
  PadPlan plan{.mode = mode, .kept = dense_view(lengths)};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const PaddedAxis& axis = axes[i];
    const Dim cut = min(max(-axis.before, 0), axis.length.capacity());
    const Dim kept = max(axis.length + min(axis.after, 0) - cut, 0);
    plan.kept.extents[i] = kept;
    plan.kept.offset = plan.kept.offset + cut * plan.kept.strides[i];
    plan.before.push_back(max(axis.before, 0));
    plan.extents.push_back(axis.padded_length());
    if (mode != PadMode::kConstant && !axis.is_untouched() && kept == 0 && plan.extents[i] != 0)
      throw invalid("only a constant can pad an axis that is empty, or whose {} elements are cut",
                    axis.length);
  }
  return plan;
}

struct Padding {
  Shape shape;
  PadPlan plan;
};

Padding plan_pad(const OpCall& call) {
  if (call.has_input(kConstantInput) && product(call.shape(kConstantInput)) > 1)
    throw invalid("constant_value must be one element, but has shape {}",
                  to_string(call.shape(kConstantInput)));
  const PadMode mode = pad_mode(call.node().text("mode", "constant"));
  const std::vector<PaddedAxis> axes = padded_axes(call);
  Shape shape;
  for (const PaddedAxis& axis : axes) {
    shape.push_back(axis.padded_length());
    if (shape.back() < 0)
      throw invalid("pads {} and {} cut more than the {} elements of axis {}", axis.before,
                    axis.after, axis.length, shape.size() - 1);
  }
  return {shape, lower(merge_axes(axes, mode), mode)};
}

// Exporters write an empty tensor for the default, too.
bool has_constant(const OpCall& call) {
  return call.has_input(kConstantInput) && product(call.shape(kConstantInput)) == 1;
}

Tensor constant_of(CpuCall& call) {
  if (has_constant(call)) return call.input(kConstantInput);
  Tensor zero(call.type(0), {});
  fill_zero(zero);
  return zero;
}

void pad_cpu(CpuCall& call) {
  const auto [shape, plan] = plan_pad(call);
  const Tensor& x = call.input(0);
  Tensor y = call.output(0, x.type(), shape);
  if (call.wants_reference() || x.type() == DType::kString) {
    pad_reference(plan, x, constant_of(call), y);
  } else {
    pad_tuned(plan, x, constant_of(call), y, call.threads());
  }
}

void pad_cuda(CudaCall& call) {
  const auto [shape, plan] = plan_pad(call);
  if (plan.kept.rank() > kMaxPadAxes) return call.decline("it pads too many axes");
  const DeviceTensor x = call.input(0);
  const DeviceRef constant = has_constant(call) ? call.input(kConstantInput).data : DeviceRef{};
  launch_fusable({plan, x.type, {x.data, constant}, call.output(0, x.type, shape).data},
                 call.recorder());
}

}  // namespace

void register_pad(OpTable& table) {
  table.add({.op = "Pad",
             .cpu = pad_cpu,
             .cuda = on_cuda(pad_cuda),
             .host_inputs = {1, 3},
             .exact = true,
             .channels_last = ChannelsLast::kTakesAxes,
             .rows = rows::pad});
}

}  // namespace winnow
