// Shape and Size.
#include <algorithm>

#include "backend/ops/op.h"
#include "backend/ops/rows/rules.h"

namespace winnow {
namespace {

SizeTensor shape_rule(const OpCall& call) {
  const Shape input = call.shape(0);
  const int64_t rank = std::ssize(input);
  const auto position = [rank](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(call.node().integer("start", 0));
  const int64_t end = std::max(start, position(call.node().integer("end", rank)));
  return {DType::kInt64, {end - start}, {input.begin() + start, input.begin() + end}};
}

SizeTensor size_rule(const OpCall& call) { return {DType::kInt64, {}, {product(call.shape(0))}}; }

template <SizeTensor (*kRule)(const OpCall&)>
OpDef measuring_op(std::string_view name, rows::Rule row_rule) {
  const auto cpu = [](CpuCall& call) {
    SizeTensor sizes = kRule(call);
    Tensor result = call.output(0, sizes.type, std::move(sizes.extents));
    std::ranges::transform(sizes.values, result.mutable_values<int64_t>().begin(), &Dim::value);
  };
  return {.op = name,
          .cpu = cpu,
          .shape_inputs = {0},
          .size_rule = kRule,
          .exact = true,
          .rows = row_rule};
}

}  // namespace

void register_shape(OpTable& table) {
  table.add(measuring_op<shape_rule>("Shape", rows::shape));
  table.add(measuring_op<size_rule>("Size", rows::size));
}

}  // namespace winnow
