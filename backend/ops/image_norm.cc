#include "cpu_kernels/reference/image_norm.h"

#include "backend/ops/formula.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/device_math.h"
#include "backend/ops/nn/image_batch.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/nn/image_norm.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kScale, kBias, kMean, kVariance };
enum Output : uint8_t { kY, kRunningMean, kRunningVariance, kBatchMean, kBatchVariance };

// The shape in which a value for each channel broadcasts over input 0.
Shape channel_shape(const OpCall& call) {
  const Shape x = call.shape(kX);
  if (x.size() < 2) input_images(call);  // It throws.
  const std::size_t axis = has_channels_last(call.node()) ? x.size() - 1 : 1;
  Shape shape(x.size(), 1);
  shape[axis] = x[axis];
  return shape;
}

// Old models may keep statistics for each position too.
bool has_statistics_by_position(const OpCall& call) {
  return call.node().integer("spatial", 1) == 0 && call.shape(kScale).size() > 1;
}

// The same for BatchNormalization's other inputs, after checking them.
Shape parameter_shape(const OpCall& call) {
  const Shape x = call.shape(kX);
  Shape shape = x.size() == 1 ? Shape{1} : channel_shape(call);
  Extents given{product(shape).value()};
  if (has_statistics_by_position(call)) {
    shape.assign(x.begin() + 1, x.end());
    given = to_extents(shape);
  }
  expect_shape(call, kScale, "the scale", given);
  expect_shape(call, kBias, "the bias", given);
  expect_shape(call, kMean, "the mean", given);
  expect_shape(call, kVariance, "the variance", given);
  return shape;
}

// With given statistics it is elementwise, and so fuses with the activation that follows.
Term batch_norm(Formula& f) {
  using enum ScalarOp;
  const Shape shape = parameter_shape(f.call());
  const DType type = f.call().type(kX), wide = wide_type(type);
  const auto parameter = [&](Input input) {
    Term term = f.input(input);
    term.shape = shape;
    return f.cast(term, wide);
  };
  const Term epsilon = f.literal(wide, f.node().real("epsilon"));
  const Term deviation = f.apply(kSqrt, {f.apply(kAdd, {parameter(kVariance), epsilon})});
  const Term factor = f.apply(kDiv, {parameter(kScale), deviation});
  const Term centred = f.apply(kSub, {f.cast(f.input(kX), wide), parameter(kMean)});
  return f.cast(f.apply(kAdd, {f.apply(kMul, {centred, factor}), parameter(kBias)}), type);
}

// Before training_mode, a model asked for training by naming the outputs that it gives.
bool is_training(const OpCall& call) {
  bool training = call.node().flag("training_mode");
  for (int i = kRunningMean; i < call.output_count(); ++i) training |= call.wants_output(i);
  return training;
}

ChannelStatistics allocate_statistics(CpuCall& call, const Extents& extents) {
  const DType type = wide_type(call.type(kX));
  return {call.allocate(type, extents), call.allocate(type, extents)};
}

void output_statistics(CpuCall& call, const ChannelStatistics& running,
                       const ChannelStatistics& batch) {
  const float momentum = call.node().real("momentum");
  ChannelStatistics updated = allocate_statistics(call, running.mean.extents());
  blend(running.mean, batch.mean, momentum, updated.mean);
  blend(running.variance, batch.variance, momentum, updated.variance);
  const auto give = [&](Output output, const Tensor& tensor) {
    if (call.wants_output(output)) call.set_output(output, as_type(call, tensor, call.type(kMean)));
  };
  give(kRunningMean, updated.mean);
  give(kRunningVariance, updated.variance);
  give(kBatchMean, batch.mean);
  give(kBatchVariance, batch.variance);
}

void batch_norm_cpu(CpuCall& call) {
  if (!is_training(call)) return run_formula<batch_norm>(call);
  const int64_t channels = product(parameter_shape(call)).value();
  const Tensor x = wide_input(call, kX);
  const Images images = x.rank() == 1 || has_statistics_by_position(call)
                            ? make_images(x.extents()[0], channels, {})
                            : input_images(call);
  const ChannelStatistics running{wide_input(call, kMean), wide_input(call, kVariance)};
  ChannelStatistics batch = allocate_statistics(call, running.mean.extents());
  measure_channels(images, x, batch);
  output_statistics(call, running, batch);
  compute_wide(call, x.extents(), [&](Tensor& y) {
    normalize_channels(images, x, batch, {wide_input(call, kScale), wide_input(call, kBias)},
                       call.node().real("epsilon"), y);
  });
}

void batch_norm_cuda(CudaCall& call) {
  if (is_training(call)) return call.decline("only the CPU takes the statistics of a batch");
  run_formula<batch_norm>(call);
}

GroupNormPlan plan_group_norm(const OpCall& call) {
  constexpr int kFirstWithChannelScales = 21;
  const Node& node = call.node();
  const Shape x = call.shape(kX);
  const int64_t channels = product(channel_shape(call)).value();
  const bool has_groups = node.op == "GroupNormalization";
  const int64_t groups = has_groups ? positive(node, "num_groups") : channels;
  if (has_groups && channels % groups != 0)
    throw invalid("{} channels do not split into {} groups", channels, groups);
  const int64_t group_size = channels == 0 ? 1 : channels / groups;
  const bool scales_groups = node.opset < kFirstWithChannelScales;
  expect_shape(call, kScale, "the scale", {scales_groups ? groups : channels});
  expect_shape(call, kBias, "the bias", {scales_groups ? groups : channels});
  const bool last = has_channels_last(node);
  const int first_spatial = last ? 1 : 2;
  return {.images = x[0],
          .positions = product(x, first_spatial, first_spatial + static_cast<int>(x.size()) - 2),
          .channels = channels,
          .group_size = group_size,
          .channels_per_scale = scales_groups ? group_size : 1,
          .epsilon = node.real("epsilon"),
          .channels_last = last};
}

void group_norm_cpu(CpuCall& call) {
  const GroupNormPlan plan = plan_group_norm(call);
  compute_wide(call, input_extents(call, kX), [&](Tensor& y) {
    normalize_groups(plan, wide_input(call, kX),
                     {wide_input(call, kScale), wide_input(call, kBias)}, y, call.threads());
  });
}

// The last pass is elementwise, and so fuses with the activation that follows.
void group_norm_cuda(CudaCall& call) {
  using enum ScalarOp;
  const GroupNormPlan plan = plan_group_norm(call);
  const DeviceTensor x = call.input(kX);
  if (capacity(x.shape) == 0) return call.set_output(0, x);
  Recorder& recorder = call.recorder();
  const DType wide = wide_type(x.type);
  Shape shape = channel_shape(call);
  shape[0] = plan.images;
  const auto per_channel = [&] {
    return DeviceTensor{wide, shape, recorder.scratch(capacity(shape) * dtype_size(wide))};
  };
  const DeviceTensor mean = per_channel(), factor = per_channel(), bias = per_channel();
  launch_group_statistics(plan, x.type,
                          {.x = x.data,
                           .scale = call.input(kScale).data,
                           .bias = call.input(kBias).data,
                           .means = mean.data,
                           .factors = factor.data,
                           .biases = bias.data},
                          recorder);
  DeviceTensor y = apply_on_device(kSub, {cast_on_device(x, wide, recorder), mean}, recorder);
  y = apply_on_device(kMul, {y, factor}, recorder);
  y = apply_on_device(kAdd, {y, bias}, recorder);
  call.set_output(0, cast_on_device(y, x.type, recorder));
}

LrnPlan plan_lrn(const OpCall& call) {
  const Node& node = call.node();
  return {images_at_capacity(call), positive(node, "size"), node.real("alpha"), node.real("beta"),
          node.real("bias")};
}

void lrn_cpu(CpuCall& call) {
  const LrnPlan plan = plan_lrn(call);
  compute_wide(call, plan.x.extents(), [&](Tensor& y) {
    const Tensor x = wide_input(call, kX);
    if (call.wants_reference() || !onednn_lrn(plan, x, y, onednn_cache(call), call))
      lrn_reference(plan, x, y);
  });
}

void lrn_cuda(CudaCall& call) {
  const LrnPlan plan = plan_lrn(call);
  const DeviceTensor x = call.input(kX);
  const DeviceRef y = call.output(0, x.type, x.shape).data;
  Images flat = plan.x;
  flat.spatial = {flat.positions};
  if (decline_unless_pixels_fit(call, {flat})) return;
  launch_lrn(plan, x.shape[0], x.type, x.data, y, call.recorder());
}

void lp_norm_cpu(CpuCall& call) {
  const Shape x = call.shape(kX);
  const int64_t order = call.node().integer("p");
  if (order != 1 && order != 2) throw invalid("p must be 1 or 2, but is {}", order);
  const auto [outer, length, inner] =
      split_at_axis(x, normalize_axis(call.node().integer("axis"), std::ssize(x)));
  const Images vectors = make_images(outer.value(), length.value(), {inner.value()});
  compute_wide(call, to_extents(x), [&](Tensor& y) {
    normalize_vectors(vectors, static_cast<int>(order), wide_input(call, kX), y);
  });
}

}  // namespace

void register_image_norm(OpTable& table) {
  for (const std::string_view domain : {std::string_view(), kInternalDomain}) {
    table.add({.op = "BatchNormalization",
               .domain = domain,
               .cpu = batch_norm_cpu,
               .cuda = on_cuda(batch_norm_cuda),
               .exact = true,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::image_norm});
    for (const auto& [op, first_opset] :
         {std::pair{"InstanceNormalization", 1}, {"GroupNormalization", 18}})
      table.add({.op = op,
                 .domain = domain,
                 .first_opset = first_opset,
                 .cpu = group_norm_cpu,
                 .cuda = on_cuda(group_norm_cuda),
                 .channels_last = ChannelsLast::kInternalOp,
                 .rows = rows::image_norm});
    table.add({.op = "LRN",
               .domain = domain,
               .cpu = lrn_cpu,
               .cuda = on_cuda(lrn_cuda),
               .cuda_takes = is_pixel_type,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::image_norm});
  }
  table.add({.op = "LpNormalization", .cpu = lp_norm_cpu, .rows = rows::along_axis});
}

}  // namespace winnow
