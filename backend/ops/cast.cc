// Changes of element type.
#include "cpu_kernels/reference/cast.h"

#include "backend/ops/formula.h"
#include "backend/ops/rows/rules.h"
#include "backend/ops/size_rules.h"
#include "core/dispatch.h"
#include "cuda_kernels/launch.h"

namespace winnow {
namespace {

DType target_type(const OpCall& call) {
  return call.node().op == "CastLike" ? call.type(1) : dtype_from_code(call.node().integer("to"));
}

CastOptions cast_options(const Node& node) {
  const bool saturate = node.integer("saturate", 1) != 0;
  const std::string_view mode = node.text("round_mode", "up");
  if (mode == "up") return {saturate, RoundMode::kUp};
  if (mode == "down") return {saturate, RoundMode::kDown};
  if (mode == "nearest") return {saturate, RoundMode::kNearest};
  throw invalid("round_mode '{}' is not up, down or nearest", mode);
}

Term cast(Formula& f) { return f.cast(f.input(0), target_type(f.call())); }

void cast_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  const DType type = target_type(call);
  if (type == x.type() || (is_scalar_type(type) && is_scalar_type(x.type())))
    return run_formula<cast>(call);
  Tensor y = call.output(0, type, x.extents());
  cast_reference(x, y, cast_options(call.node()));
}

SizeTensor cast_sizes(const OpCall& call) {
  SizeTensor result = input_sizes(call, 0);
  result.type = target_type(call);
  if (result.type == DType::kBool)
    for (Dim& value : result.values) value = 1 - sizes::equal(value, 0);
  return result;
}

DType bit_cast_type(const OpCall& call) {
  const DType from = call.type(0), to = target_type(call);
  if (dtype_bits(from) != dtype_bits(to) || to == DType::kString)
    throw invalid("the bits of {} cannot be read as {}", from, to);
  return to;
}

// A bool must be 0 or 1, so any other byte becomes 1.
Term byte_to_bool(Formula& f) {
  Term bytes = f.input(0);
  bytes.type = DType::kUint8;
  return f.cast(bytes, DType::kBool);
}

void bit_cast_cpu(CpuCall& call) {
  const DType type = bit_cast_type(call);
  if (type == DType::kBool) return run_formula<byte_to_bool>(call);
  Tensor x = call.input(0);
  if (dtype_bits(type) >= 8)
    return call.set_output(0, Tensor(type, x.extents(), x.mutable_data(), x.owner()));
  Tensor y = call.output(0, type, x.extents());
  for (int64_t at = 0; at < x.size(); ++at)
    static_cast<uint8_t*>(y.mutable_data())[at] =
        wrap_to_sub_byte(type, static_cast<const uint8_t*>(x.data())[at]);
}

void bit_cast_cuda(CudaCall& call) {
  const DType type = bit_cast_type(call);
  if (type == DType::kBool) return run_formula<byte_to_bool>(call);
  call.set_output(0, {type, call.shape(0), call.input(0).data});
}

}  // namespace

void register_cast(OpTable& table) {
  OpDef definition =
      formula_op<cast>("Cast", {.size_rule = cast_sizes, .exact = true, .rows = rows::cast});
  definition.cpu = cast_cpu;
  table.add(definition);
  definition.channels_last = ChannelsLast::kNever;
  definition.op = "CastLike";
  definition.shape_inputs = {1};
  table.add(definition);
  table.add({.op = "BitCast",
             .cpu = bit_cast_cpu,
             .cuda = on_cuda(bit_cast_cuda),
             .cuda_takes = is_scalar_type,
             .exact = true,
             .rows = rows::elementwise});
}

}  // namespace winnow
