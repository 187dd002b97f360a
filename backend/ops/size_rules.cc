#include "backend/ops/size_rules.h"

#include <numeric>

namespace winnow {

SizeTensor input_sizes(const OpCall& call, int input) {
  return {call.type(input), to_extents(call.shape(input)), call.dims(input)};
}

SizeTensor combine_sizes(const OpCall& call, FunctionRef<Dim(const Shape&)> combine) {
  std::vector<Shape> operands;
  Shape shape;
  for (int i = 0; i < call.input_count(); ++i) {
    operands.push_back(call.dims(i));
    shape = broadcast(shape, call.shape(i));
  }
  SizeTensor result{call.type(call.input_count() - 1), to_extents(shape), {}};
  const int64_t count = element_count(result.extents);
  for (int64_t at = 0; at < count; ++at) {
    Shape elements;
    for (const Shape& operand : operands) {
      if (operand.size() != 1 && std::ssize(operand) != count) throw SizeOnDevice{};
      elements.push_back(operand[operand.size() == 1 ? 0 : at]);
    }
    result.values.push_back(combine(elements));
  }
  return result;
}

Dim sizes::fold(Binary binary, const Shape& values) {
  return std::accumulate(values.begin() + 1, values.end(), values.front(), binary);
}

}  // namespace winnow
