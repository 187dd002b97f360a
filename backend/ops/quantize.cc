// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "cpu_kernels/reference/quantize.h"

#include <cmath>

#include "backend/ops/formula.h"
#include "backend/ops/packed_operands.h"
#include "backend/ops/rows/rules.h"
#include "core/dispatch.h"
#include "cpu_kernels/tuned/quantize.h"
#include "cuda_kernels/nn/quantize.h"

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

QuantizePlan plan_parameters(const OpCall& call) {
  const int axis = quantized_axis(call);
  if (axis == kPerTensor) return {.inner = capacity(call.shape(0))};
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

DType division_type(const OpCall& call) {
  const DType scale = call.type(kScale);
  const DType usual = scale == DType::kInt32 ? DType::kFloat64 : DType::kFloat32;
  return type_attribute(call.node(), "precision", is_one_of(FloatTypes{}, scale) ? scale : usual);
}

struct ByteParameters {
  float scale;
  int zero_point;
};

// For the tuned kernels: nothing unless there is one finite float scale, between floats and bytes.
std::optional<ByteParameters> byte_parameters(const CpuCall& call, DType reals, DType codes) {
  const Tensor& scale = call.input(kScale);
  if (call.wants_reference() || reals != DType::kFloat32 || scale.type() != reals ||
      !is_one_of(Types<int8_t, uint8_t>{}, codes) || scale.size() != 1 ||
      !std::isfinite(scale.values<float>()[0]))
    return std::nullopt;
  quantized_axis(call);
  const auto zero_point = call.has_input(kZeroPoint) ? call.integer(kZeroPoint) : 0;
  return ByteParameters{scale.values<float>()[0], static_cast<int>(zero_point)};
}

void quantize_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  QuantizePlan plan = plan_parameters(call);
  plan.precision = division_type(call);
  plan.saturate = call.node().integer("saturate", 1) != 0;
  Tensor y = call.output(0, quantized_type(call), x.extents());
  if (const auto bytes = byte_parameters(call, x.type(), y.type());
      bytes && plan.precision == x.type())
    return quantize_tuned(x.values<float>(), bytes->scale, bytes->zero_point, y, call.threads());
  quantize_reference(plan, x, call.input(kScale), zero_point_of(call), y, call);
}

// A parameter per tensor or per axis, shaped to broadcast.
Term along_axis(Formula& f, int input) {
  const int axis = quantized_axis(f.call());
  Term term = f.input(input);
  term.shape.resize(axis == kPerTensor ? 0 : f.call().shape(0).size() - axis, 1);
  return term;
}

// The casts saturate, and the one to int32 turns a NaN into 0.
Term quantize(Formula& f) {
  const DType type = quantized_type(f.call()), precision = division_type(f.call());
  const Term scale = f.cast(along_axis(f, kScale), precision);
  const Term ratio = f.apply(ScalarOp::kDiv, {f.cast(f.input(0), precision), scale});
  const Term steps = f.apply(ScalarOp::kRound, {ratio});
  if (!f.call().has_input(kZeroPoint)) return f.cast(steps, type);
  const Term whole = f.cast(f.cast(steps, DType::kInt32), DType::kFloat32);
  const Term zero = f.cast(along_axis(f, kZeroPoint), DType::kFloat32);
  return f.cast(f.apply(ScalarOp::kAdd, {whole, zero}), type);
}

bool is_blocked(const OpCall& call) { return call.node().integer("block_size", 0) != 0; }

bool has_cuda_kernel(DType type) {
  using enum DType;
  return is_scalar_type(type) || type == kInt4 || type == kUint4 || type == kInt2 || type == kUint2;
}

void quantize_cuda(CudaCall& call) {
  const DType type = quantized_type(call), reals = call.type(0);
  if (is_floating(type) || !is_one_of(FloatTypes{}, division_type(call)))
    return call.decline("it has no CUDA kernel for these types");
  if (!is_blocked(call) && is_scalar_type(type)) return run_formula<quantize>(call);
  if (call.type(kScale) != reals || division_type(call) != reals || dtype_size(reals) > 4)
    return call.decline("in blocks or below 8 bits, the division must be in the input's type");
  const QuantizePlan plan = plan_parameters(call);
  const DeviceTensor x = call.input(0), scale = call.input(kScale);
  const DeviceRef zero_point = buffer_if_any(call, kZeroPoint);
  launch_quantize(plan, x, scale, zero_point, call.output(0, type, x.shape), call.recorder());
}

DType dequantized_type(const OpCall& call) {
  const DType type = type_attribute(call.node(), "output_dtype", call.type(kScale));
  if (!is_one_of(Types<float, Half, BFloat16>{}, type))
    throw invalid("cannot dequantise to {}", type);
  return type;
}

// For parameters per tensor or per axis, which broadcast.
Term dequantize(Formula& f) {
  const DType type = dequantized_type(f.call());
  const Term x = f.input(0);
  Term scale = along_axis(f, kScale);
  if (scale.type != type) scale = f.cast(scale, DType::kFloat32);
  const Term zero =
      f.call().has_input(kZeroPoint) ? along_axis(f, kZeroPoint) : f.literal(x.type, 0);
  return f.cast(f.apply(ScalarOp::kDequantize, scale.type, {x, scale, zero}), type);
}

void dequantize_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  const auto bytes = byte_parameters(call, dequantized_type(call), x.type());
  if (!bytes && !is_blocked(call) && is_scalar_type(x.type()) && is_scalar_type(call.type(kScale)))
    return run_formula<dequantize>(call);
  Tensor y = call.output(0, dequantized_type(call), x.extents());
  if (bytes)
    return dequantize_tuned(x, bytes->scale, bytes->zero_point, y.mutable_values<float>(),
                            call.threads());
  dequantize_reference(plan_parameters(call), x, call.input(kScale), zero_point_of(call), y, call);
}

void dequantize_cuda(CudaCall& call) {
  if (!is_blocked(call) && is_scalar_type(call.type(0))) return run_formula<dequantize>(call);
  const QuantizePlan plan = plan_parameters(call);
  const DeviceTensor x = call.input(0), scale = call.input(kScale);
  const DeviceRef zero_point = buffer_if_any(call, kZeroPoint);
  launch_dequantize(plan, x, scale, zero_point, call.output(0, dequantized_type(call), x.shape),
                    call.recorder());
}

void dynamic_quantize_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  const std::span<const float> values = x.values<float>();
  Tensor y = call.output(0, DType::kUint8, x.extents());
  Tensor scale = call.output(1, DType::kFloat32, Extents{});
  Tensor zero_point = call.output(2, DType::kUint8, Extents{});
  const Quantization fit =
      call.wants_reference() ? fit_to_uint8(values) : fit_to_uint8_tuned(values, call.threads());
  scale.mutable_values<float>()[0] = fit.scale;
  zero_point.mutable_values<uint8_t>()[0] = fit.zero_point;
  call.wants_reference() ? quantize_reference({.inner = x.size()}, x, scale, &zero_point, y, call)
                         : quantize_tuned(values, fit.scale, fit.zero_point, y, call.threads());
}

void dynamic_quantize_cuda(CudaCall& call) {
  const DeviceTensor x = call.input(0);
  const auto output = [&](int i, DType type, const Shape& shape) {
    if (call.wants_output(i)) return call.output(i, type, shape).data;
    return call.recorder().scratch(capacity(shape) * dtype_size(type));
  };
  const DeviceRef y = output(0, DType::kUint8, x.shape), scale = output(1, DType::kFloat32, {});
  launch_dynamic_quantize(product(x.shape), x.data, y, scale, output(2, DType::kUint8, {}),
                          call.recorder());
}

}  // namespace

void register_quantize(OpTable& table) {
  table.add({.op = "QuantizeLinear",
             .cpu = quantize_cpu,
             .cuda = on_cuda(quantize_cuda),
             .cuda_takes = has_cuda_kernel,
             .exact = true,
             .rows = rows::quantize});
  table.add({.op = "DequantizeLinear",
             .cpu = dequantize_cpu,
             .cuda = on_cuda(dequantize_cuda),
             .cuda_takes = has_cuda_kernel,
             .exact = true,
             .rows = rows::quantize});
  table.add({.op = "DynamicQuantizeLinear",
             .cpu = dynamic_quantize_cpu,
             .cuda = on_cuda(dynamic_quantize_cuda),
             .exact = true});
}

}  // namespace winnow
