#include "cpu_kernels/reference/elementwise.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/elements.h"
#include "core/fault.h"
#include "core/plans/scalar_signature.h"

namespace winnow {
namespace {

// Through memcpy, since a signature may name another type than the tensor holds.
template <typename T>
T element_at(const void* elements, int64_t at) {
  T value;
  std::memcpy(&value, static_cast<const T*>(elements) + at, sizeof(T));
  return value;
}

template <int kIndex>
void apply_each(ScalarParams params, const void* const* operands, void* result, int64_t count) {
  using F = ScalarFunction<kIndex>;
  const void* const a = operands[0];
  const void* const b = operands[F::kArity > 1 ? 1 : 0];
  const void* const c = operands[F::kArity - 1];
  for (int64_t at = 0; at < count; ++at) {
    const auto value = F::apply(params, element_at<typename F::A>(a, at),
                                element_at<typename F::B>(b, at), element_at<typename F::C>(c, at));
    std::memcpy(static_cast<typename F::Out*>(result) + at, &value, sizeof(value));
  }
}

template <int... kIndices>
constexpr auto loops_for(std::integer_sequence<int, kIndices...>) {
  return std::array<ElementLoop, sizeof...(kIndices)>{apply_each<kIndices>...};
}

void equal_strings(ScalarParams, const void* const* operands, void* result, int64_t count) {
  const auto* a = static_cast<const std::string*>(operands[0]);
  const auto* b = static_cast<const std::string*>(operands[1]);
  for (int64_t at = 0; at < count; ++at) static_cast<bool*>(result)[at] = a[at] == b[at];
}

template <typename T>
void choose_objects(ScalarParams, const void* const* operands, void* result, int64_t count) {
  const auto* conditions = static_cast<const bool*>(operands[0]);
  for (int64_t at = 0; at < count; ++at)
    static_cast<T*>(result)[at] = static_cast<const T*>(operands[conditions[at] ? 1 : 2])[at];
}

// The element of `operand` that the result's element at `index` reads.
int64_t offset_in(const ElementwiseOperand& operand, const Extents& index) {
  auto position = index.end() - std::ssize(operand.shape);
  int64_t offset = 0;
  for (const Dim& dim : operand.shape) {
    const int64_t length = dim.capacity();
    offset = offset * length + (length == 1 ? 0 : *position);
    ++position;
  }
  return offset;
}

// Where a broadcast operand's element first appears in the result.
int64_t first_use(const ElementwisePlan& plan, const Shape& shape, int64_t element) {
  int64_t position = 0, stride = 1;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    const int64_t length = shape.rbegin()[k].value();
    position += element % length * stride;
    element /= length;
    stride *= plan.shape.rbegin()[k].value();
  }
  return position;
}

}  // namespace

ElementLoop scalar_loop(const ElementwisePlan& plan) {
  const DType last = plan.operands.back().type;
  if (plan.op == ScalarOp::kEqual && last == DType::kString) return equal_strings;
  if (plan.op == ScalarOp::kWhere && last == DType::kString) return choose_objects<std::string>;
  if (plan.op == ScalarOp::kWhere && last == DType::kComplex128) return choose_objects<Bytes16>;
  static constexpr auto kLoops =
      loops_for(std::make_integer_sequence<int, kScalarSignatures.size()>{});
  return kLoops[index_of(signature_of(plan))];
}

void check_divisors(const ElementwisePlan& plan, const void* divisors) {
  if (!plan.faults_on_zero() || capacity(plan.shape) == 0) return;
  const Shape& shape = plan.operands[1].shape;
  const int64_t count = capacity(shape);
  dispatch(IntegerTypes{}, plan.type, [&]<typename T>() {
    for (int64_t at = 0; at < count; ++at)
      if (static_cast<const T*>(divisors)[at] == 0)
        throw_fault({FaultKind::kDivisionByZero, first_use(plan, shape, at), 0, 0});
  });
}

void elementwise_reference(const ElementwisePlan& plan, std::span<const void* const> operands,
                           void* result) {
  const ElementLoop loop = scalar_loop(plan);
  check_divisors(plan, operands.back());
  const Extents extents = to_extents(plan.shape);
  const int64_t count = element_count(extents);
  Extents index(extents.size());
  for (int64_t at = 0; at < count; ++at, advance(index, extents)) {
    const void* elements[kMaxOperands] = {};
    for (std::size_t k = 0; k < operands.size(); ++k) {
      const ElementwiseOperand& operand = plan.operands[k];
      elements[k] = static_cast<const std::byte*>(operands[k]) +
                    offset_in(operand, index) * dtype_size(operand.type);
    }
    loop(plan.params, elements, static_cast<std::byte*>(result) + at * dtype_size(plan.type), 1);
  }
}

}  // namespace winnow
