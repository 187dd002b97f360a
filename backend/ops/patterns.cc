// Ops whose elements follow from their position: fills, ranges, bands, one-hot rows, reversals.
#include <cmath>
#include <limits>

#include "backend/ops/layout.h"
#include "backend/ops/rows/rules.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/layout.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"

namespace winnow {
namespace {

FillPlan plan_fill(const Node& node, const Shape& shape) {
  const Tensor value = node.has("value") ? node.tensor("value") : Tensor::of<float>({}, {0});
  if (value.size() != 1)
    throw invalid("value must be one element, but has shape {}", to_string(value.extents()));
  return {product(shape), value};
}

void constant_of_shape_cpu(CpuCall& call) {
  const Shape shape = lengths_in(call, 0);
  const FillPlan plan = plan_fill(call.node(), shape);
  Tensor y = call.output(0, plan.value.type(), shape);
  fill_reference(plan, y);
}

void constant_of_shape_cuda(CudaCall& call) {
  const Shape shape = lengths_in(call, 0);
  const FillPlan plan = plan_fill(call.node(), shape);
  if (plan.value.type() == DType::kString) return call.decline("its value is a string");
  const DeviceTensor y = call.output(0, plan.value.type(), shape);
  launch_fusable({plan, y.type, {}, y.data}, call.recorder());
}

RangePlan plan_integer_range(const OpCall& call) {
  const Dim start = call.dim(0);
  const Dim limit = call.dim(1);
  const Dim step = call.integer(2);
  if (step == 0) throw invalid("delta is 0");
  const Dim distance = step > 0 ? limit - start : start - limit;
  return {.type = call.type(0),
          .count = ceil_div(max(distance, 0), max(step, -step).value()),
          .integer_start = start,
          .integer_step = step.value()};
}

RangePlan plan_real_range(const OpCall& call) {
  const double start = call.real(0);
  const double limit = call.real(1);
  const double step = call.real(2);
  if (step == 0) throw invalid("delta is 0");
  const double count = std::ceil((limit - start) / step);
  if (std::isnan(count) || count >= 0x1p63)
    throw error<LimitExceeded>("the length of the range from {} to {} by {} does not fit 64 bits",
                               start, limit, step);
  return {.type = call.type(0),
          .count = count > 0 ? static_cast<int64_t>(count) : 0,
          .real_start = start,
          .real_step = step};
}

RangePlan plan_range(const OpCall& call) {
  return is_floating(call.type(0)) ? plan_real_range(call) : plan_integer_range(call);
}

void range_cpu(CpuCall& call) {
  const RangePlan plan = plan_range(call);
  Tensor y = call.output(0, plan.type, Shape{plan.count});
  range_reference(plan, y);
}

void range_cuda(CudaCall& call) {
  const RangePlan plan = plan_range(call);
  launch_fusable({plan, plan.type, {}, call.output(0, plan.type, {plan.count}).data},
                 call.recorder());
}

BandPlan plan_eye_like(const OpCall& call) {
  const Shape x = call.shape(0);
  if (x.size() != 2) throw invalid("the input must have rank 2, but has shape {}", to_string(x));
  const Node& node = call.node();
  Tensor one(node.has("dtype") ? dtype_from_code(node.integer("dtype")) : call.type(0), {});
  dispatch(NumberAndBoolTypes{}, one.type(),
           [&]<typename T>() { one.mutable_values<T>().front() = T(1); });
  const int64_t diagonal = node.integer("k", 0);
  return {1, x[0], x[1], diagonal, diagonal, one};
}

void eye_like_cpu(CpuCall& call) {
  const BandPlan plan = plan_eye_like(call);
  Tensor y = call.output(0, plan.value.type(), call.shape(0));
  band_reference(plan, plan.value, y);
}

void eye_like_cuda(CudaCall& call) {
  const BandPlan plan = plan_eye_like(call);
  const DeviceTensor y = call.output(0, plan.value.type(), call.shape(0));
  launch_band(plan, dtype_size(y.type), {}, y.data, call.recorder());
}

BandPlan plan_trilu(const OpCall& call) {
  const Shape x = call.shape(0);
  const int rank = static_cast<int>(x.size());
  if (rank < 2) throw invalid("the input must hold matrices, but has shape {}", to_string(x));
  const int64_t diagonal = call.has_input(1) ? call.integer(1) : 0;
  const bool upper = call.node().flag("upper");
  return {.matrices = product(x, 0, rank - 2),
          .rows = x[rank - 2],
          .columns = x[rank - 1],
          .lowest = upper ? diagonal : std::numeric_limits<int64_t>::min(),
          .highest = upper ? std::numeric_limits<int64_t>::max() : diagonal};
}

void trilu_cpu(CpuCall& call) {
  const BandPlan plan = plan_trilu(call);
  Tensor y = call.output(0, call.type(0), call.shape(0));
  band_reference(plan, call.input(0), y);
}

void trilu_cuda(CudaCall& call) {
  const BandPlan plan = plan_trilu(call);
  const DeviceTensor x = call.input(0);
  launch_band(plan, dtype_size(x.type), x.data, call.output(0, x.type, x.shape).data,
              call.recorder());
}

struct OneHot {
  Shape shape;
  OneHotPlan plan;
};

OneHot plan_one_hot(const OpCall& call) {
  const Dim depth = is_floating(call.type(1)) ? call.integer(1) : call.dim(1);
  if (depth < 0) throw invalid("depth {} is negative", depth);
  if (product(call.shape(2)) != 2)
    throw invalid("values must be [off, on], but have shape {}", to_string(call.shape(2)));
  Shape shape = call.shape(0);
  const int axis = normalize_axis(call.node().integer("axis"), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, depth);
  const AxisSplit split = split_at_axis(shape, axis);
  return {shape, {split.outer, depth, split.inner, call.node().opset >= 11}};
}

void one_hot_cpu(CpuCall& call) {
  const auto [shape, plan] = plan_one_hot(call);
  Tensor y = call.output(0, call.type(2), shape);
  one_hot_reference(plan, call.input(0), call.input(2), y);
}

void one_hot_cuda(CudaCall& call) {
  const auto [shape, plan] = plan_one_hot(call);
  const DeviceTensor indices = call.input(0);
  const DeviceTensor values = call.input(2);
  launch_one_hot(plan, indices, values, call.output(0, values.type, shape).data, call.recorder());
}

ReverseSequencePlan plan_reverse_sequence(const OpCall& call) {
  const Shape x = call.shape(0);
  const int64_t batch_axis = call.node().integer("batch_axis");
  const int64_t time_axis = call.node().integer("time_axis");
  if (x.size() < 2) throw invalid("the input needs two axes, but has shape {}", to_string(x));
  if ((batch_axis != 0 && batch_axis != 1) || time_axis != 1 - batch_axis)
    throw invalid("batch_axis {} and time_axis {} must be 0 and 1, in either order", batch_axis,
                  time_axis);
  if (call.shape(1) != Shape{x[batch_axis]})
    throw invalid("sequence_lens has shape {}, but there are {} sequences",
                  to_string(call.shape(1)), x[batch_axis]);
  return {x[batch_axis], x[time_axis], product(x, 2, static_cast<int>(x.size())), time_axis == 0};
}

void reverse_sequence_cpu(CpuCall& call) {
  const ReverseSequencePlan plan = plan_reverse_sequence(call);
  Tensor y = call.output(0, call.type(0), call.shape(0));
  reverse_sequence_reference(plan, call.input(0), call.input(1).values<int64_t>(), y);
}

void reverse_sequence_cuda(CudaCall& call) {
  const ReverseSequencePlan plan = plan_reverse_sequence(call);
  const DeviceTensor x = call.input(0);
  const DeviceRef lengths = call.input(1).data;
  launch_reverse_sequence(plan, dtype_size(x.type), x.data, lengths,
                          call.output(0, x.type, x.shape).data, call.recorder());
}

Extents bound_of_lengths(const Node& node, std::span<const Extents> inputs) {
  return {inputs[0][normalize_axis(node.integer("time_axis", 0), std::ssize(inputs[0]))] + 1};
}

}  // namespace

void register_patterns(OpTable& table) {
  table.add({.op = "ConstantOfShape",
             .cpu = constant_of_shape_cpu,
             .cuda = on_cuda(constant_of_shape_cuda),
             .host_inputs = {0},
             .exact = true,
             .rows = rows::constant_of_shape});
  table.add({.op = "Range",
             .cpu = range_cpu,
             .cuda = on_cuda(range_cuda),
             .host_inputs = {0, 1, 2},
             .exact = true,
             .rows = rows::range});
  table.add({.op = "EyeLike",
             .cpu = eye_like_cpu,
             .cuda = on_cuda(eye_like_cuda),
             .shape_inputs = {0},
             .exact = true});
  table.add({.op = "Trilu",
             .cpu = trilu_cpu,
             .cuda = on_cuda(trilu_cuda),
             .host_inputs = {1},
             .exact = true,
             .rows = rows::trilu});
  table.add({.op = "OneHot",
             .cpu = one_hot_cpu,
             .cuda = on_cuda(one_hot_cuda),
             .host_inputs = {1},
             .exact = true,
             .filters = true,
             .rows = rows::one_hot});
  table.add({.op = "ReverseSequence",
             .cpu = reverse_sequence_cpu,
             .cuda = on_cuda(reverse_sequence_cuda),
             .exact = true,
             .may_fault = true,
             .indices = {1, bound_of_lengths},
             .filters = true});
}

}  // namespace winnow
