// Shape and Size. Where a size is on the device, executor/size_arithmetic.cc stands in for these.
#include "backend/ops/shape.h"

#include <algorithm>

namespace winnow {

Shape shape_output(const Node& node, const Shape& input) {
  const int64_t rank = std::ssize(input);
  const auto position = [rank](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(node.integer("start", 0));
  const int64_t end = std::max(start, position(node.integer("end", rank)));
  return {input.begin() + start, input.begin() + end};
}

namespace {

void shape_on_cpu(CpuCall& call) {
  const Extents lengths = to_extents(shape_output(call.node(), call.shape(0)));
  Tensor result = call.output(0, DType::kInt64, {std::ssize(lengths)});
  std::copy(lengths.begin(), lengths.end(), result.mutable_values<int64_t>().begin());
}

void size_on_cpu(CpuCall& call) {
  call.output(0, DType::kInt64, {}).mutable_values<int64_t>()[0] = product(call.shape(0)).value();
}

}  // namespace

void register_shape(OpTable& table) {
  table.add({.op = "Shape", .cpu = shape_on_cpu, .shape_inputs = {0}});
  table.add({.op = "Size", .cpu = size_on_cpu, .shape_inputs = {0}});
}

}  // namespace winnow
