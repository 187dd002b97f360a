#include "backend/ops/matmul.h"

#include "backend/ops/layout.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/einsum_plan.h"
#include "backend/ops/nn/matmul_plan.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/cast.h"
#include "cpu_kernels/reference/matmul.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/nn/matmul.h"

namespace winnow {
namespace {

constexpr int kBias = 2;

struct Gemm {
  MatMulPlan plan;
  Shape result;
  float alpha;
  float beta;
  bool has_bias;
};

// For an A whose last two axes are stored the other way round. Its matrices cannot be taken as one.
auto plan_transposed(const Shape& a, const Shape& b) {
  const Shape leading(a.begin(), a.end() - 2);
  auto product = plan_matmul({a.back().value(), a[a.size() - 2]}, b);
  auto& [plan, result] = product;
  plan.a_transposed = true;
  if (const int64_t count = element_count(to_extents(leading)); count != 1)
    plan.batch = {{.length = count, .a_stride = 1, .b_stride = 0}};
  result.insert(result.begin(), leading.begin(), leading.end());
  return product;
}

Gemm plan_gemm(const OpCall& call) {
  constexpr int kFirstOpsetOfAnyRank = 29;
  const Node& node = call.node();
  const Shape a = call.shape(0);
  Shape b = call.shape(1);
  if (b.size() != 2 || (node.opset < kFirstOpsetOfAnyRank ? a.size() != 2 : a.empty()))
    throw invalid("A and B must be matrices, but have shapes {} and {}", to_string(a),
                  to_string(b));
  if (node.flag("transB")) b = {b[1], b[0]};
  auto [plan, result] =
      node.flag("transA") && a.size() > 1 ? plan_transposed(a, b) : plan_matmul(a, b);
  plan.b_transposed = node.flag("transB");

  if (call.has_input(kBias)) {
    const Shape bias = call.shape(kBias);
    if (!std::ranges::equal(broadcast(bias, result), result))
      throw invalid("C of shape {} does not broadcast to {}", to_string(bias), to_string(result));
  }
  const float beta = node.real("beta");
  return {plan, result, node.real("alpha"), beta, call.has_input(kBias) && beta != 0};
}

}  // namespace

Tensor multiply_inputs(CpuCall& call, const MatMulPlan& plan, const Shape& result, DType type) {
  Tensor y = call.allocate(type, to_extents(result));
  const Tensor a = input_as(call, 0, type), b = input_as(call, 1, type);
  if (call.wants_reference() || !onednn_matmul(plan, a, b, y, onednn_cache(call), call))
    matmul(plan, a, b, y, multiply_for(call), call);
  return y;
}

bool decline_unless_cublas(CudaCall& call, const MatMulPlan& plan) {
  const std::string refusal = cublas_refusal(plan);
  if (!refusal.empty()) call.decline(refusal);
  return !refusal.empty();
}

namespace {

void matmul_cpu(CpuCall& call) {
  const auto [plan, result] = plan_matmul(call.shape(0), call.shape(1));
  const Tensor y = multiply_inputs(call, plan, result, wide_type(call.type(0)));
  call.set_output(0, as_type(call, y, call.type(0)));
}

void gemm_cpu(CpuCall& call) {
  const Gemm gemm = plan_gemm(call);
  const bool scales = gemm.alpha != 1 || (gemm.has_bias && gemm.beta != 1);
  const bool scales_integers = scales && !is_floating(call.type(0));
  const DType type = scales_integers ? DType::kFloat64 : wide_type(call.type(0));
  Tensor y = multiply_inputs(call, gemm.plan, gemm.result, type);
  scale_and_add_bias(y, gemm.alpha, gemm.has_bias ? input_as(call, kBias, type) : Tensor(),
                     gemm.beta);
  call.set_output(0, as_type(call, y, call.type(0)));
}

void matmul_cuda(CudaCall& call) {
  const auto [plan, result] = plan_matmul(call.shape(0), call.shape(1));
  if (decline_unless_cublas(call, plan)) return;
  const DeviceRef a = call.input(0).data, b = call.input(1).data;
  launch_matmul(plan, call.type(0), a, b, call.output(0, call.type(0), result).data,
                call.recorder());
}

// The second operand broadcasts to the first.
DeviceTensor combine(ScalarOp op, const DeviceTensor& a, const DeviceTensor& b,
                     Recorder& recorder) {
  const ElementwisePlan plan{op, {}, a.type, a.shape, {{a.type, a.shape}, {b.type, b.shape}}};
  const DeviceRef y = recorder.scratch(checked_mul(capacity(a.shape), dtype_size(a.type)));
  launch_fusable({plan, a.type, {a.data, b.data}, y}, recorder);
  return {a.type, a.shape, y};
}

DeviceTensor device_scalar(DType type, double value, Recorder& recorder) {
  Tensor scalar(type, {});
  write_reals({&value, 1}, scalar, 0);
  return {type, {}, recorder.constant(scalar.data(), scalar.bytes())};
}

// The bias is added by a launch of its own, which fuses with the activation that usually follows.
void gemm_cuda(CudaCall& call) {
  const Gemm gemm = plan_gemm(call);
  if (decline_unless_cublas(call, gemm.plan)) return;
  Recorder& recorder = call.recorder();
  const DeviceRef a = call.input(0).data, b = call.input(1).data;
  const DType type = call.type(0);
  DeviceTensor y{type, gemm.result,
                 recorder.scratch(checked_mul(capacity(gemm.result), dtype_size(type)))};
  launch_matmul(gemm.plan, type, a, b, y.data, recorder, gemm.alpha);
  if (gemm.has_bias) {
    DeviceTensor bias = call.input(kBias);
    if (gemm.beta != 1)
      bias = combine(ScalarOp::kMul, bias, device_scalar(type, gemm.beta, recorder), recorder);
    y = combine(ScalarOp::kAdd, y, bias, recorder);
  }
  call.set_output(0, y);
}

EinsumPlan einsum_of(const OpCall& call) {
  std::vector<Extents> shapes;
  for (int i = 0; i < call.input_count(); ++i) shapes.push_back(input_extents(call, i));
  return plan_einsum(call.node().text("equation"), shapes);
}

void einsum_cpu(CpuCall& call) {
  const EinsumPlan plan = einsum_of(call);
  const DType type = wide_type(call.type(0));
  std::vector<Tensor> values;
  for (int i = 0; i < call.input_count(); ++i) values.push_back(wide_input(call, i));
  values.push_back(as_type(call, Tensor::of<float>({}, {1}), type));
  const auto dense = [&](const EinsumPlan::Operand& operand) {
    return take_view(call, values[operand.value], operand.view, to_extents(operand.view.extents));
  };
  for (const EinsumPlan::Step& step : plan.steps) {
    Tensor y = call.allocate(type, {step.results});
    matmul(step.product, dense(step.a), dense(step.b), y, multiply_for(call), call);
    values.push_back(y);
  }
  call.set_output(0, as_type(call, dense(plan.output), call.type(0)));
}

void einsum_cuda(CudaCall& call) {
  const EinsumPlan plan = einsum_of(call);
  for (const EinsumPlan::Step& step : plan.steps)
    if (decline_unless_cublas(call, step.product)) return;
  Recorder& recorder = call.recorder();
  const DType type = call.type(0);
  const auto scratch = [&](int64_t elements) {
    return recorder.scratch(checked_mul(elements, dtype_size(type)));
  };
  std::vector<DeviceRef> values;
  for (int i = 0; i < call.input_count(); ++i) values.push_back(call.input(i).data);
  values.push_back(device_scalar(type, 1, recorder).data);
  const auto dense = [&](const EinsumPlan::Operand& operand) {
    const int64_t elements = capacity(operand.view.extents);
    if (elements > 0 && is_contiguous(operand.view)) return values[operand.value];
    const DeviceRef copy = scratch(elements);
    if (elements > 0) launch_fusable({operand.view, type, {values[operand.value]}, copy}, recorder);
    return copy;
  };
  for (const EinsumPlan::Step& step : plan.steps) {
    const DeviceRef a = dense(step.a), b = dense(step.b);
    launch_matmul(step.product, type, a, b, values.emplace_back(scratch(step.results)), recorder);
  }
  call.set_output(0, {type, plan.output.view.extents, dense(plan.output)});
}

Extents square_matrices(const OpCall& call) {
  Extents x = input_extents(call, 0);
  if (x.size() < 2 || x.back() != x[x.size() - 2])
    throw invalid("the input must hold square matrices, but has shape {}", to_string(x));
  return x;
}

void inverse_cpu(CpuCall& call) {
  compute_wide(call, square_matrices(call),
               [&](Tensor& y) { inverses(wide_input(call, 0), y, call); });
}

void det_cpu(CpuCall& call) {
  const Extents x = square_matrices(call);
  compute_wide(call, {x.begin(), x.end() - 2},
               [&](Tensor& y) { determinants(wide_input(call, 0), y, call); });
}

}  // namespace

void register_matmul(OpTable& table) {
  table.add({.op = "MatMul",
             .cpu = matmul_cpu,
             .cuda = on_cuda(matmul_cuda),
             .cuda_takes = is_usual_float,
             .cost = Cost::kHeavy,
             .rows = rows::matmul});
  table.add({.op = "Gemm",
             .cpu = gemm_cpu,
             .cuda = on_cuda(gemm_cuda),
             .cuda_takes = is_usual_float,
             .cost = Cost::kHeavy,
             .rows = rows::gemm});
  table.add({.op = "Einsum",
             .first_opset = 12,
             .cpu = einsum_cpu,
             .cuda = on_cuda(einsum_cuda),
             .cuda_takes = is_usual_float,
             .cost = Cost::kHeavy,
             .rows = rows::einsum});
  table.add({.op = "Det", .first_opset = 11, .cpu = det_cpu});
  table.add({.op = "Inverse", .domain = kInternalDomain, .cpu = inverse_cpu});
}

}  // namespace winnow
