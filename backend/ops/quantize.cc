// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "cpu_kernels/reference/quantize.h"

#include "backend/ops/formula.h"
#include "backend/ops/rows/rules.h"
#include "core/dispatch.h"

namespace winnow {
namespace {

constexpr int kScale = 1;
constexpr int kZeroPoint = 2;
constexpr int kPerTensor = -1;

// Checks the parameters' shapes, and gives the axis along which they vary.
int quantized_axis(const OpCall& call) {
  const Shape x = call.shape(0), scale = call.shape(kScale);
  const bool per_tensor = provably_equal(product(scale), 1);
  if (call.has_input(kZeroPoint)) {
    const Shape zero_point = call.shape(kZeroPoint);
    if (per_tensor ? product(zero_point) != 1 : zero_point != scale)
      throw invalid("the zero point has shape {}, but the scale {}", to_string(zero_point),
                    to_string(scale));
  }
  const int64_t block = call.node().integer("block_size", 0);
  if (block < 0) throw invalid("block_size {} is negative", block);
  if (per_tensor) return kPerTensor;

  const int axis = normalize_axis(call.node().integer("axis", 1), std::ssize(x));
  Shape expected = {x[axis]};
  if (block > 0) {
    expected = x;
    expected[axis] = ceil_div(x[axis], block);
  }
  if (scale != expected)
    throw invalid("the scale has shape {}, but an input of shape {} needs {}", to_string(scale),
                  to_string(x), to_string(expected));
  return axis;
}

QuantizePlan plan_parameters(const CpuCall& call) {
  const int axis = quantized_axis(call);
  if (axis == kPerTensor) return {.inner = call.input(0).size()};
  const AxisSplit split = split_at_axis(call.shape(0), axis);
  return {split.length.value(), split.inner.value(), call.node().integer("block_size", 0)};
}

const Tensor* zero_point_of(const CpuCall& call) {
  return call.has_input(kZeroPoint) ? &call.input(kZeroPoint) : nullptr;
}

DType type_attribute(const Node& node, std::string_view name, DType fallback) {
  const int64_t code = node.integer(name, 0);
  return code != 0 ? dtype_from_code(code) : fallback;
}

DType quantized_type(const OpCall& call) {
  const bool has_zero_point = call.has_input(kZeroPoint);
  const DType implied = has_zero_point ? call.type(kZeroPoint) : DType::kUint8;
  const DType type = type_attribute(call.node(), "output_dtype", implied);
  if (has_zero_point && type != implied)
    throw invalid("output_dtype is {}, but the zero point is {}", type, implied);
  if (dtype_bits(type) > 16 || type == DType::kBool) throw invalid("cannot quantise to {}", type);
  return type;
}

void quantize_cpu(CpuCall& call) {
  QuantizePlan plan = plan_parameters(call);
  const DType scale = call.type(kScale);
  const DType usual = scale == DType::kInt32 ? DType::kFloat64 : DType::kFloat32;
  plan.precision =
      type_attribute(call.node(), "precision", is_one_of(FloatTypes{}, scale) ? scale : usual);
  plan.saturate = call.node().integer("saturate", 1) != 0;
  Tensor y = call.output(0, quantized_type(call), call.input(0).extents());
  quantize_reference(plan, call.input(0), call.input(kScale), zero_point_of(call), y, call);
}

DType dequantized_type(const OpCall& call) {
  const DType type = type_attribute(call.node(), "output_dtype", call.type(kScale));
  if (!is_one_of(Types<float, Half, BFloat16>{}, type))
    throw invalid("cannot dequantise to {}", type);
  return type;
}

// For parameters per tensor or per axis, which broadcast.
Term dequantize(Formula& f) {
  const int axis = quantized_axis(f.call());
  const DType type = dequantized_type(f.call());
  const Term x = f.input(0);
  const auto along_axis = [&](int input) {
    Term term = f.input(input);
    term.shape.resize(axis == kPerTensor ? 0 : x.shape.size() - axis, 1);
    return term;
  };
  Term scale = along_axis(kScale);
  if (scale.type != type) scale = f.cast(scale, DType::kFloat32);
  const Term zero = f.call().has_input(kZeroPoint) ? along_axis(kZeroPoint) : f.literal(x.type, 0);
  return f.cast(f.apply(ScalarOp::kDequantize, scale.type, {x, scale, zero}), type);
}

bool is_blocked(const OpCall& call) { return call.node().integer("block_size", 0) != 0; }

void dequantize_cpu(CpuCall& call) {
  if (!is_blocked(call) && is_scalar_type(call.type(0)) && is_scalar_type(call.type(kScale)))
    return run_formula<dequantize>(call);
  const QuantizePlan plan = plan_parameters(call);
  Tensor y = call.output(0, dequantized_type(call), call.input(0).extents());
  dequantize_reference(plan, call.input(0), call.input(kScale), zero_point_of(call), y, call);
}

void dequantize_cuda(CudaCall& call) {
  if (is_blocked(call)) return call.decline("blocked quantisation has no CUDA kernel");
  run_formula<dequantize>(call);
}

void dynamic_quantize_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  const Quantization fit = fit_to_uint8(x.values<float>());
  const Tensor scale = Tensor::of<float>({}, {fit.scale});
  const Tensor zero_point = Tensor::of<uint8_t>({}, {fit.zero_point});
  Tensor y = call.output(0, DType::kUint8, x.extents());
  quantize_reference({.inner = x.size()}, x, scale, &zero_point, y, call);
  call.set_output(1, scale);
  call.set_output(2, zero_point);
}

}  // namespace

void register_quantize(OpTable& table) {
  table.add({.op = "QuantizeLinear", .cpu = quantize_cpu, .exact = true, .rows = rows::quantize});
  table.add({.op = "DequantizeLinear",
             .cpu = dequantize_cpu,
             .cuda = on_cuda(dequantize_cuda),
             .cuda_takes = is_scalar_type,
             .exact = true,
             .rows = rows::quantize});
  table.add({.op = "DynamicQuantizeLinear", .cpu = dynamic_quantize_cpu});
}

}  // namespace winnow
