// PackedMatMulNBits, which stands for MatMulNBits and for a product with dequantised weights.
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/matmul_plan.h"
#include "backend/ops/packed_operands.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/nn/block_product.h"
#include "cuda_kernels/nn/matmul.h"

namespace winnow {
namespace {

using Zeros = BlockProductPlan::Zeros;

// The weights' three inputs come from PackPanels.
enum Input : uint8_t { kA, kCodes, kScales, kZeros, kBias };

struct BlockMatMul {
  BlockProductPlan plan;
  ShapedMatMul plain;  // The same product, of dequantised weights.
};

int64_t steps_of(const OpCall& call, int input) { return input_extents(call, input)[2]; }

BlockMatMul plan_blocks(const OpCall& call) {
  const Node& node = call.node();
  const ShapedMatMul plain = plan_matmul(call.shape(kA), {node.integer("K"), node.integer("N")});
  const BlockProductPlan plan{.rows = plain.plan.rows,
                              .depth = plain.plan.depth,
                              .columns = plain.plan.columns,
                              .block = node.integer("block_size"),
                              .steps = steps_of(call, kCodes),
                              .bits = static_cast<int>(node.integer("bits")),
                              .zeros = !call.has_input(kZeros)              ? Zeros::kMiddle
                                       : dtype_size(call.type(kZeros)) == 1 ? Zeros::kBytes
                                                                            : Zeros::kReals,
                              .rounds_a = node.flag("rounds_a")};
  const int64_t padded_words = checked_mul(plan.blocks(), plan.block / plan.fields());
  if (plan.steps != plan.words() && plan.steps != padded_words)
    throw invalid("B must have {} bytes for each column, but has {}", padded_words * kWordBytes,
                  plan.steps * kWordBytes);
  for (const int input : {kScales, kZeros})
    if (call.has_input(input) && steps_of(call, input) != plan.blocks())
      throw invalid("each column needs {} {}, but has {}", plan.blocks(),
                    input == kScales ? "scales" : "zero points", steps_of(call, input));
  expect_shape(call, kBias, "the bias", {plan.columns});
  return {plan, plain};
}

struct FloatParameters {
  Tensor scales;
  Tensor zeros;
};

// Narrow ones are widened once, if they are constant.
FloatParameters float_parameters(CpuCall& call, Zeros zeros) {
  const auto widen = [&] {
    const DType zero_type = zeros == Zeros::kBytes ? call.type(kZeros) : DType::kFloat32;
    return FloatParameters{input_as(call, kScales, DType::kFloat32),
                           input_as(call, kZeros, zero_type)};
  };
  if (call.type(kScales) == DType::kFloat32 || !call.is_constant(kScales) ||
      (call.has_input(kZeros) && !call.is_constant(kZeros)))
    return widen();
  return call.prepared<FloatParameters>([&] { return std::make_shared<FloatParameters>(widen()); });
}

void block_matmul_cpu(CpuCall& call) {
  const BlockMatMul matmul = plan_blocks(call);
  compute_wide(call, to_extents(matmul.plain.result), [&](Tensor& y) {
    if (y.size() == 0) return;
    const Tensor a = wide_input(call, kA), bias = wide_input(call, kBias);
    const FloatParameters parameters = float_parameters(call, matmul.plan.zeros);
    const BlockProduct product{.plan = matmul.plan,
                               .a = a.values<float>().data(),
                               .codes = elements_if_any<uint32_t>(call, kCodes),
                               .scales = parameters.scales.values<float>().data(),
                               .zeros = parameters.zeros.data(),
                               .bias = values_if_any<float>(bias).data(),
                               .y = y.mutable_values<float>().data()};
    call.wants_reference() ? block_product_reference(product, call)
                           : block_product_tuned(product, call);
  });
}

// Many rows repay writing the weights out for cuBLAS, which has the tensor cores.
void block_matmul_cuda(CudaCall& call) {
  const auto [plan, plain] = plan_blocks(call);
  Recorder& recorder = call.recorder();
  const DType type = call.type(kA);
  const DeviceRef a = call.input(kA).data, bias = buffer_if_any(call, kBias);
  const BlockWeights weights{call.input(kCodes).data, call.input(kScales).data,
                             buffer_if_any(call, kZeros)};
  const DeviceRef y = call.output(0, type, plain.result).data;
  if (plan.rows.capacity() <= recorder.tuning("quantized_max_few_rows") ||
      !cublas_refusal(plain.plan).empty())
    return launch_block_product(plan, type, a, weights, bias, y, recorder);

  const DeviceRef sums = bias ? recorder.scratch(capacity(plain.result) * dtype_size(type)) : y;
  const DeviceRef rows = rounded_rows(plan, type, a, recorder);
  launch_matmul(plain.plan, type, rows, dequantized_weights(plan, type, weights, recorder), sums,
                recorder);
  if (!bias) return;
  const ElementwisePlan add{
      ScalarOp::kAdd, {}, type, plain.result, {{type, plain.result}, {type, {plan.columns}}}};
  launch_fusable({add, type, {sums, bias}, y}, recorder);
}

}  // namespace

void register_block_matmul(OpTable& table) {
  table.add({.op = "PackedMatMulNBits",
             .domain = kInternalDomain,
             .cpu = block_matmul_cpu,
             .cuda = on_cuda(block_matmul_cuda),
             .cost = Cost::kHeavy,
             .rows = rows::packed_matmul});
}

}  // namespace winnow
