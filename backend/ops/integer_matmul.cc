// MatMulInteger, and PackedMatMulInteger, which a pass makes of one with constant weights. The
// latter may also scale its sums and add a bias.
#include "backend/ops/integer_matmul.h"

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/matmul_plan.h"
#include "backend/ops/packed_operands.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/tuned/grain.h"
#include "cuda_kernels/nn/integer_product.h"

namespace winnow {
namespace {

enum Input : uint8_t { kA, kB, kAZero, kBZero, kAScale, kBScale, kBias };

struct IntegerMatMul {
  IntegerProductPlan plan;
  ShapedMatMul shaped;
  std::optional<PanelPlan> packing;  // Unless B is in panels already.

  DType type() const { return plan.b_scales > 0 ? DType::kFloat32 : DType::kInt32; }
};

int64_t size_if_any(const OpCall& call, int input) {
  return call.has_input(input) ? product(call.shape(input)).value() : 0;
}

// Whether the zero points are one for the whole operand, or one for each of its rows or columns,
// which may repeat along its leading axes. `depth_axis` counts from the end.
bool zeros_follow_lines(const OpCall& call, int input, Shape operand, int depth_axis) {
  if (!call.has_input(input) || size_if_any(call, input) == 1) return true;
  Shape zeros = call.shape(input);
  if (zeros.size() == 1 && depth_axis == -1) zeros.push_back(1);
  if (operand.size() < 2 || zeros.size() > operand.size()) return false;
  operand.end()[depth_axis] = 1;
  const auto first = std::ranges::find_if(zeros, [](const Dim& length) { return length != 1; });
  return std::equal(first, zeros.end(), operand.end() - (zeros.end() - first));
}

// Nothing for zero points of any other shape.
std::optional<IntegerMatMul> plan_integers(const OpCall& call) {
  const Node& node = call.node();
  const bool is_packed = node.domain == kInternalDomain;
  const Shape a = call.shape(kA);
  const Shape b = is_packed ? Shape{node.integer("K"), node.integer("N")} : call.shape(kB);
  IntegerMatMul matmul{.shaped = plan_matmul(a, b)};
  if (!zeros_follow_lines(call, kAZero, a, -1) || !zeros_follow_lines(call, kBZero, b, -2))
    return std::nullopt;
  const MatMulPlan& sizes = matmul.shaped.plan;
  matmul.plan = {.rows = sizes.rows,
                 .depth = sizes.depth,
                 .columns = sizes.columns,
                 .a_signed = call.type(kA) == DType::kInt8,
                 .b_signed = call.type(kB) == DType::kInt8,
                 .a_zeros = size_if_any(call, kAZero),
                 .b_zeros = size_if_any(call, kBZero),
                 .b_scales = size_if_any(call, kBScale)};
  if (!is_packed) {
    const int64_t matrices =
        product(b, 0, std::max<int>(static_cast<int>(b.size()) - 2, 0)).value();
    matmul.packing = integer_panels(matrices, sizes.depth, sizes.columns, matmul.plan.b_signed);
  }
  return matmul;
}

void integer_matmul_cpu(CpuCall& call) {
  const std::optional<IntegerMatMul> matmul = plan_integers(call);
  if (!matmul || (matmul->packing && call.wants_reference())) return matmul_integer_in_double(call);
  Tensor y = call.output(0, matmul->type(), matmul->shaped.result);
  if (y.size() == 0) return;
  const Tensor b = matmul->packing ? packed_input(call, kB, *matmul->packing) : call.input(kB);
  const IntegerOperands operands{.a = elements_if_any<uint8_t>(call, kA),
                                 .b = static_cast<const int32_t*>(b.data()),
                                 .a_zero = elements_if_any<uint8_t>(call, kAZero),
                                 .b_zero = elements_if_any<uint8_t>(call, kBZero),
                                 .a_scale = elements_if_any<float>(call, kAScale),
                                 .b_scale = elements_if_any<float>(call, kBScale),
                                 .bias = elements_if_any<float>(call, kBias)};
  const MatMulPlan& batch = matmul->shaped.plan;
  const int64_t bytes = y.bytes() / batch.products();
  call.threads().parallel_for(batch.products(), grain_for(bytes), [&](int64_t i, int64_t end) {
    for (; i < end; ++i)
      multiply_integers(call,
                        {matmul->plan, operands, static_cast<char*>(y.mutable_data()) + i * bytes,
                         batch.operands(i).a, batch.operands(i).b});
  });
}

void integer_matmul_cuda(CudaCall& call) {
  const std::optional<IntegerMatMul> matmul = plan_integers(call);
  if (!matmul) return call.decline("its zero points are not one for each row or column");
  Recorder& recorder = call.recorder();
  const auto buffer = [&](int input) { return buffer_if_any(call, input); };
  DeviceIntegerOperands operands{buffer(kA),      buffer(kB),      buffer(kAZero), buffer(kBZero),
                                 buffer(kAScale), buffer(kBScale), buffer(kBias)};
  if (const std::optional<PanelPlan>& packing = matmul->packing) {
    operands.b = recorder.scratch(packing->matrices * packing->matrix_bytes());
    launch_pack_panels(*packing, buffer(kB), operands.b, recorder);
  }
  launch_integer_product(matmul->plan, matmul->shaped.plan, operands,
                         call.output(0, matmul->type(), matmul->shaped.result).data, recorder);
}

}  // namespace

void multiply_integers(CpuCall& call, const IntegerProduct& product) {
  call.wants_reference() ? integer_product_reference(product)
                         : integer_product_tuned(product, call);
}

void register_integer_matmul(OpTable& table) {
  OpDef definition{.op = "MatMulInteger",
                   .first_opset = 10,
                   .cpu = integer_matmul_cpu,
                   .cuda = on_cuda(integer_matmul_cuda),
                   .exact = true,
                   .cost = Cost::kHeavy,
                   .rows = rows::matmul_integer};
  table.add(definition);
  definition.op = "PackedMatMulInteger";
  definition.domain = kInternalDomain;
  definition.first_opset = 1;
  definition.rows = rows::packed_matmul;
  table.add(definition);
}

}  // namespace winnow
