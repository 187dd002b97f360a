#include <algorithm>
#include <numeric>

#include "backend/ops/layout.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/layout.h"
#include "cpu_kernels/tuned/layout.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"

namespace winnow {
namespace {

// The inputs that add to the result, and the result's shape but for its length along `axis`.
struct Pieces {
  std::vector<int> inputs;
  Shape lengths;
  Shape shape;
  int axis;
};

bool are_joinable(const Shape& a, const Shape& b, int axis) {
  bool fits = a.size() == b.size();
  for (int i = 0; fits && i < std::ssize(a); ++i) fits = i == axis || a[i] == b[i];
  return fits;
}

bool is_empty(const Shape& shape) {
  return capacity(shape) == 0 || std::ranges::find(shape, Dim(0)) != shape.end();
}

// The shape that the others must fit. Only where they disagree does it matter which have elements,
// which may cost a wait.
const Shape& leading_shape(const std::vector<Shape>& shapes, int64_t axis) {
  const Shape& widest = *std::ranges::max_element(shapes, {}, &Shape::size);
  const int along = normalize_axis(axis, std::ssize(widest));
  const auto agrees = [&](const Shape& shape) {
    return are_joinable(widest, shape, along) || (shape.size() == 1 && capacity(shape) == 0);
  };
  if (std::ranges::all_of(shapes, agrees)) return widest;
  const auto filled = std::ranges::find_if_not(shapes, is_empty);
  return filled == shapes.end() ? widest : *filled;
}

Pieces find_pieces(const std::vector<Shape>& shapes, int64_t axis) {
  const Shape& model = leading_shape(shapes, axis);
  Pieces pieces{.shape = model, .axis = normalize_axis(axis, std::ssize(model))};
  for (int i = 0; i < std::ssize(shapes); ++i) {
    if (!are_joinable(model, shapes[i], pieces.axis)) {
      // Exporters start a list with an empty tensor of any shape.
      if (is_empty(shapes[i])) continue;
      throw invalid("shapes {} and {} cannot be joined along axis {}", to_string(model),
                    to_string(shapes[i]), pieces.axis);
    }
    const Dim& length = shapes[i][pieces.axis];
    if (length.capacity() == 0) continue;
    pieces.inputs.push_back(i);
    pieces.lengths.push_back(length);
  }
  return pieces;
}

Dim sum(const Shape& lengths) { return std::accumulate(lengths.begin(), lengths.end(), Dim(0)); }

// Completes `pieces.shape` with the joined length.
ConcatPlan plan_concat(Pieces& pieces, const Dim& length) {
  pieces.shape[pieces.axis] = length;
  const AxisSplit split = split_at_axis(pieces.shape, pieces.axis);
  return {split.outer, pieces.lengths, split.inner, length};
}

void concat_cpu(CpuCall& call) {
  std::vector<Tensor> inputs;
  for (int i = 0; i < call.input_count(); ++i) inputs.push_back(call.input(i));
  call.set_output(0, concatenate(call, inputs, call.node().integer("axis", 1)));
}

// Where the lengths hold different counts, their sum becomes a count of its own.
ConcatPlan plan_device_concat(CudaCall& call, Pieces& pieces) {
  try {
    return plan_concat(pieces, sum(pieces.lengths));
  } catch (const SizeOnDevice&) {
    ConcatPlan plan = plan_concat(pieces, call.count_for_sum(pieces.lengths));
    plan.sets_length = true;
    return plan;
  }
}

void concat_cuda(CudaCall& call) {
  std::vector<Shape> shapes;
  for (int i = 0; i < call.input_count(); ++i) shapes.push_back(call.shape(i));
  Pieces pieces = find_pieces(shapes, call.node().integer("axis", 1));
  const ConcatPlan plan = plan_device_concat(call, pieces);
  const DType type = call.type(0);
  std::vector<DeviceRef> inputs;
  for (const int i : pieces.inputs) inputs.push_back(call.input(i).data);
  if (inputs.size() == 1) return call.set_output(0, {type, pieces.shape, inputs.front()});
  launch_fusable({plan, type, inputs, call.output(0, type, pieces.shape).data}, call.recorder());
}

}  // namespace

Tensor concatenate(CpuCall& call, std::span<const Tensor> inputs, int64_t axis) {
  const DType type = inputs.front().type();
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) {
    if (input.type() != type) throw invalid("cannot join {} and {}", type, input.type());
    shapes.push_back(to_shape(input.extents()));
  }
  Pieces pieces = find_pieces(shapes, axis);
  const ConcatPlan plan = plan_concat(pieces, sum(pieces.lengths));
  std::vector<Tensor> joined;
  for (const int i : pieces.inputs) joined.push_back(inputs[i]);
  Tensor y = call.allocate(type, to_extents(pieces.shape));
  if (call.wants_reference() || type == DType::kString) {
    concat_reference(plan, joined, y);
  } else {
    concat_tuned(plan, joined, y, call.threads());
  }
  return y;
}

void register_concat(OpTable& table) {
  table.add({.op = "Concat",
             .cpu = concat_cpu,
             .cuda = on_cuda(concat_cuda),
             .moved_inputs = InputSet::from(0),
             .exact = true,
             .channels_last = ChannelsLast::kJoinsOnAxis,
             .rows = rows::concat});
}

}  // namespace winnow
