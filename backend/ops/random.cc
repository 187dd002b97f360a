// Random tensors, Multinomial and Dropout.
#include "cpu_kernels/reference/random.h"

#include <algorithm>

#include "backend/ops/op.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/cast.h"
#include "cuda_kernels/launch.h"

namespace winnow {
namespace {

std::optional<uint32_t> seed_of(const Node& node) {
  if (!node.has("seed")) return std::nullopt;
  if (node.op == "Dropout") return static_cast<uint32_t>(node.integer("seed"));
  const float seed = node.real("seed");
  const bool is_whole = seed >= 0 && seed < 0x1p32f && seed == static_cast<uint32_t>(seed);
  return is_whole ? static_cast<uint32_t>(seed) : bits_as<uint32_t>(seed);
}

RandomStream& stream_of(CpuCall& call) {
  return call.prepared<RandomStream>(
      [&] { return std::make_shared<RandomStream>(seed_of(call.node())); });
}

// The "Like" ops take their shape, and by default their type, from an input.
Tensor random_output(CpuCall& call) {
  const Node& node = call.node();
  const DType type = node.has("dtype") ? dtype_from_code(node.integer("dtype")) : call.type(0);
  if (!is_one_of(FloatTypes{}, type)) throw invalid("cannot draw random values of type {}", type);
  return call.output(0, type,
                     call.has_input(0) ? to_extents(call.shape(0)) : node.integers("shape"));
}

void uniform_cpu(CpuCall& call) {
  Tensor y = random_output(call);
  stream_of(call).fill_uniform(call.node().real("low"), call.node().real("high"), y);
}

void normal_cpu(CpuCall& call) {
  Tensor y = random_output(call);
  stream_of(call).fill_normal(call.node().real("mean"), call.node().real("scale"), y);
}

void multinomial_cpu(CpuCall& call) {
  const Tensor& logits = call.input(0);
  if (logits.rank() != 2)
    throw invalid("the input has shape {}, not [batch, classes]", to_string(logits.extents()));
  const DType type = dtype_from_code(call.node().integer("dtype"));
  if (!is_one_of(IndexTypes{}, type)) throw invalid("dtype {} is neither int32 nor int64", type);
  Tensor samples = call.output(0, type, {logits.extents()[0], call.node().integer("sample_size")});
  stream_of(call).draw_classes(logits, samples, call);
}

// The share of elements to drop: none outside training.
double dropout_ratio(const OpCall& call) {
  constexpr int kRatio = 1, kTraining = 2;
  if (!call.has_input(kTraining) || call.integer(kTraining) == 0) return 0;
  double ratio = 0.5;
  if (call.has_input(kRatio)) {
    const Tensor& given = call.host(kRatio);
    if (given.size() != 1)
      throw invalid("the ratio has shape {}, not one element", to_string(given.extents()));
    read_reals(given, 0, {&ratio, 1});
  }
  if (!(ratio >= 0 && ratio < 1)) throw invalid("ratio {} is outside [0, 1)", ratio);
  return ratio;
}

void dropout_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  const double ratio = dropout_ratio(call);
  if (ratio == 0) call.set_output(0, x);
  if (ratio == 0 && !call.wants_output(1)) return;

  Tensor kept = call.allocate(DType::kBool, x.extents());
  if (ratio == 0) {
    std::ranges::fill(kept.mutable_values<bool>(), true);
  } else {
    Tensor y = call.output(0, x.type(), x.extents());
    stream_of(call).drop_out(x, ratio, y, kept.mutable_values<bool>());
  }
  constexpr int kFirstOpsetWithBoolMask = 10;
  if (call.node().opset >= kFirstOpsetWithBoolMask) return call.set_output(1, kept);
  Tensor mask = call.output(1, x.type(), x.extents());
  cast_reference(kept, mask);
}

void dropout_cuda(CudaCall& call) {
  if (call.wants_output(1) || dropout_ratio(call) != 0)
    return call.decline("only the CPU drops elements or makes the mask");
  call.set_output(0, call.input(0));
}

}  // namespace

void register_random(OpTable& table) {
  table.add({.op = "RandomUniform", .cpu = uniform_cpu, .random = true});
  table.add({.op = "RandomNormal", .cpu = normal_cpu, .random = true});
  table.add({.op = "RandomUniformLike", .cpu = uniform_cpu, .shape_inputs = {0}, .random = true});
  table.add({.op = "RandomNormalLike", .cpu = normal_cpu, .shape_inputs = {0}, .random = true});
  table.add({.op = "Multinomial", .cpu = multinomial_cpu, .random = true});
  table.add({.op = "Dropout",
             .cpu = dropout_cpu,
             .cuda = on_cuda(dropout_cuda),
             .host_inputs = {1, 2},
             .random = true});
}

}  // namespace winnow
