#include "backend/ops/op.h"

#include "core/elements.h"

namespace winnow {
namespace {

void expect_one_element(const OpCall& call, int input) {
  const Shape shape = call.shape(input);
  if (product(shape) != 1)
    throw invalid("input {} must hold one element, but has shape {}", input, to_string(shape));
}

}  // namespace

std::vector<int64_t> OpCall::integers(int input) const { return to_int64s(host(input)); }

int64_t OpCall::integer(int input) const {
  expect_one_element(*this, input);
  return integers(input).front();
}

double OpCall::real(int input) const {
  expect_one_element(*this, input);
  return to_doubles(host(input)).front();
}

Dim OpCall::dim(int input) const {
  expect_one_element(*this, input);
  return dims(input).front();
}

Tensor CpuCall::output(int i, DType type, Extents extents) {
  Tensor tensor = allocate(type, std::move(extents));
  set_output(i, tensor);
  return tensor;
}

Tensor CpuCall::output(int i, DType type, const Shape& shape) {
  return output(i, type, to_extents(shape));
}

Tensor CpuCall::output(int i, DType type, std::initializer_list<int64_t> extents) {
  return output(i, type, Extents(extents));
}

}  // namespace winnow
