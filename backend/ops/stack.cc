#include "backend/ops/stack.h"

#include "core/elements.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {
namespace {

struct Stacking {
  ConcatPlan plan;
  Shape shape;
};

Stacking plan_stack(const OpCall& call) {
  const bool has_axis = call.node().flag("has_axis");
  const int rank = static_cast<int>(call.shape(0).size()) + (has_axis ? 0 : 1);
  const int axis = normalize_axis(call.node().integer("axis"), rank);
  Shape first, lengths;
  Dim total = 0;
  for (int i = 0; i < call.input_count(); ++i) {
    Shape trip = call.shape(i);
    lengths.push_back(has_axis && axis < std::ssize(trip) ? trip[axis] : 1);
    total = total + lengths.back();
    if (has_axis && axis < std::ssize(trip)) trip.erase(trip.begin() + axis);
    if (i == 0) first = trip;
    if (call.type(i) != call.type(0))
      throw invalid("a stacked output is of {} on one trip, but of {} on another", call.type(0),
                    call.type(i));
    if (trip != first)
      throw invalid("a stacked output has shape {} on one trip, but {} on another",
                    to_string(first), to_string(trip));
  }
  first.insert(first.begin() + axis, total);
  const AxisSplit split = split_at_axis(first, axis);
  return {{split.outer, lengths, split.inner, total}, first};
}

void stack_on_cpu(CpuCall& call) {
  const auto [plan, shape] = plan_stack(call);
  Tensor stacked = call.output(0, call.type(0), shape);
  if (stacked.size() == 0) return;
  const int64_t rows = plan.outer.value(), stacked_row = stacked.size() / rows;
  int64_t start = 0;
  for (int i = 0; i < call.input_count(); ++i) {
    const int64_t width = call.input(i).size() / rows;
    for (int64_t row = 0; row < rows; ++row)
      copy_elements(call.input(i), row * width, stacked, row * stacked_row + start, width);
    start += width;
  }
}

void stack_on_cuda(CudaCall& call) {
  const auto [plan, shape] = plan_stack(call);
  std::vector<DeviceRef> inputs;
  for (int i = 0; i < call.input_count(); ++i) inputs.push_back(call.input(i).data);
  launch_fusable({plan, call.type(0), inputs, call.output(0, call.type(0), shape).data},
                 call.recorder());
}

}  // namespace

const OpDef kStack = {
    .op = "Stack", .cpu = stack_on_cpu, .cuda = on_cuda(stack_on_cuda), .exact = true};

}  // namespace winnow
