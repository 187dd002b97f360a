// ConvInteger and the requantising products, and the reference for MatMulInteger. They multiply in
// double, which holds every sum of products of bytes exactly.
#include <cmath>

#include "backend/ops/integer_matmul.h"
#include "backend/ops/layout.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/matmul_plan.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/cast.h"
#include "cpu_kernels/reference/conv.h"
#include "cpu_kernels/reference/matmul.h"
#include "cpu_kernels/reference/quantize.h"
#include "cpu_kernels/tuned/conv.h"

namespace winnow {
namespace {

// Where each input is.
struct Signature {
  int a_zero;
  int b;
  int b_zero;
  int bias;
};

constexpr Signature kInteger{.a_zero = 2, .b = 1, .b_zero = 3, .bias = -1};
constexpr Signature kQLinear{.a_zero = 2, .b = 3, .b_zero = 5, .bias = 8};
enum QLinearInput : uint8_t { kAScale = 1, kBScale = 4, kYScale = 6, kYZero = 7 };

Tensor as_doubles(CpuCall& call, int input) {
  Tensor doubles = call.allocate(DType::kFloat64, call.input(input).extents());
  read_reals(call.input(input), 0, doubles.mutable_values<double>());
  return doubles;
}

// Sets each element of `x` to `combine(element, parameter)`. A list of parameters runs along the
// axis of `x` that has `inner_axes` after it; any other shape broadcasts.
template <typename Combine>
void apply_parameter(CpuCall& call, int input, int inner_axes, Tensor& x, const Combine& combine) {
  if (!call.has_input(input)) return;
  const Tensor parameter = as_doubles(call, input);
  const std::span<double> values = x.mutable_values<double>();
  if (parameter.size() == 1) {
    const double only = parameter.values<double>()[0];
    for (double& value : values) value = combine(value, only);
    return;
  }
  Shape shape = call.shape(input);
  if (shape.size() == 1) shape.resize(1 + inner_axes, 1);
  const Shape whole = to_shape(x.extents());
  if (broadcast(shape, whole) != whole)
    throw invalid("input {} of shape {} does not fit a tensor of shape {}", input,
                  to_string(call.shape(input)), to_string(whole));
  const Tensor spread = take_view(call, parameter, broadcast_view(shape, whole), x.extents());
  std::ranges::transform(values, spread.values<double>(), values.begin(), combine);
}

Tensor centred(CpuCall& call, int input, int zero_point, int inner_axes) {
  Tensor x = as_doubles(call, input);
  apply_parameter(call, zero_point, inner_axes, x, std::minus());
  return x;
}

Tensor matrix_sums(CpuCall& call, const Signature& inputs) {
  const auto [plan, result] = plan_matmul(call.shape(0), call.shape(inputs.b));
  Tensor sums = call.allocate(DType::kFloat64, to_extents(result));
  matmul(plan, centred(call, 0, inputs.a_zero, 1), centred(call, inputs.b, inputs.b_zero, 0), sums,
         multiply_for(call), call);
  return sums;
}

Tensor window_sums(CpuCall& call, const Signature& inputs) {
  const ConvPlan plan = plan_conv(call, inputs.b, inputs.bias);
  const auto spatial = static_cast<int>(plan.window.size());
  const bool has_bias = inputs.bias >= 0 && call.has_input(inputs.bias);
  const ConvInputs operands{centred(call, 0, inputs.a_zero, spatial),
                            centred(call, inputs.b, inputs.b_zero, spatial + 1),
                            has_bias ? as_doubles(call, inputs.bias) : Tensor()};
  Tensor sums = call.allocate(DType::kFloat64, plan.y.extents());
  call.wants_reference() ? conv_reference(plan, operands, sums)
                         : conv_by_products(plan, operands, sums, call);
  return sums;
}

void output_wrapped(CpuCall& call, const Tensor& sums) {
  Tensor y = call.output(0, DType::kInt32, sums.extents());
  std::ranges::transform(
      sums.values<double>(), y.mutable_values<int32_t>().begin(),
      [](double sum) { return static_cast<int32_t>(static_cast<int64_t>(sum)); });
}

// The first input's scales run along the axis with `a_inner` axes after it, and so for `b_inner`.
void output_requantized(CpuCall& call, Tensor sums, int a_inner, int b_inner) {
  if (call.input(kYScale).size() != 1 || call.input(kYZero).size() != 1)
    throw invalid("the output takes one scale and one zero point, not shapes {} and {}",
                  to_string(call.shape(kYScale)), to_string(call.shape(kYZero)));
  apply_parameter(call, kAScale, a_inner, sums, std::multiplies());
  apply_parameter(call, kBScale, b_inner, sums, std::multiplies());
  Tensor y = call.output(0, call.type(kYZero), sums.extents());
  quantize_reference({.inner = sums.size(), .precision = DType::kFloat64}, sums,
                     call.input(kYScale), &call.input(kYZero), y, call);
}

void conv_integer_cpu(CpuCall& call) { output_wrapped(call, window_sums(call, kInteger)); }

void qlinear_matmul_cpu(CpuCall& call) {
  output_requantized(call, matrix_sums(call, kQLinear), call.input(kQLinear.b).rank() > 1 ? 1 : 0,
                     0);
}

void qlinear_conv_cpu(CpuCall& call) {
  if (call.input(kAScale).size() != 1)
    throw invalid("the input takes one scale, not shape {}", to_string(call.shape(kAScale)));
  output_requantized(call, window_sums(call, kQLinear), 0, call.input(0).rank() - 2);
}

}  // namespace

void matmul_integer_in_double(CpuCall& call) { output_wrapped(call, matrix_sums(call, kInteger)); }

void register_integer_products(OpTable& table) {
  table.add({.op = "ConvInteger",
             .first_opset = 10,
             .cpu = conv_integer_cpu,
             .cost = Cost::kHeavy,
             .rows = rows::image});
  table.add({.op = "QLinearMatMul",
             .first_opset = 10,
             .cpu = qlinear_matmul_cpu,
             .cost = Cost::kHeavy,
             .rows = rows::qlinear_matmul});
  table.add({.op = "QLinearConv",
             .first_opset = 10,
             .cpu = qlinear_conv_cpu,
             .cost = Cost::kHeavy,
             .rows = rows::image});
}

}  // namespace winnow
