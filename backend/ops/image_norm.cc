#include "cpu_kernels/reference/image_norm.h"

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kScale, kBias, kMean, kVariance };
enum Output : uint8_t { kY, kRunningMean, kRunningVariance, kBatchMean, kBatchVariance };

// The input as BatchNormalization sees it, after checking the other inputs against it.
Images batch_norm_images(const OpCall& call) {
  const Extents x = input_extents(call, kX);
  Images images = x.size() == 1 ? make_images(x[0], 1, {}) : input_images(call);
  Extents parameters{images.channels};
  // Old models may keep statistics for each position too.
  if (call.node().integer("spatial", 1) == 0 && call.shape(kScale).size() > 1) {
    parameters.assign(x.begin() + (x.empty() ? 0 : 1), x.end());
    images = make_images(images.batch, element_count(parameters), {});
  }
  expect_shape(call, kScale, "the scale", parameters);
  expect_shape(call, kBias, "the bias", parameters);
  expect_shape(call, kMean, "the mean", parameters);
  expect_shape(call, kVariance, "the variance", parameters);
  return images;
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
  const Images images = batch_norm_images(call);
  const Tensor x = wide_input(call, kX);
  ChannelStatistics statistics{wide_input(call, kMean), wide_input(call, kVariance)};
  if (is_training(call)) {
    ChannelStatistics batch = allocate_statistics(call, statistics.mean.extents());
    measure_channels(images, x, batch);
    output_statistics(call, statistics, batch);
    statistics = batch;
  }
  compute_wide(call, x.extents(), [&](Tensor& y) {
    normalize_channels(images, x, statistics, {wide_input(call, kScale), wide_input(call, kBias)},
                       call.node().real("epsilon"), y);
  });
}

// Each image is normalised as a batch of its own.
void instance_norm_cpu(CpuCall& call) {
  Images image = input_images(call);
  expect_shape(call, kScale, "the scale", {image.channels});
  expect_shape(call, kBias, "the bias", {image.channels});
  image.batch = 1;
  const int64_t size = image.channels * image.positions;
  const Tensor x = wide_input(call, kX);
  const ChannelAffine affine{wide_input(call, kScale), wide_input(call, kBias)};
  ChannelStatistics statistics = allocate_statistics(call, {image.channels});
  compute_wide(call, x.extents(), [&](Tensor& y) {
    for (int64_t first = 0; first < y.size(); first += size) {
      const Tensor from = x.view({size}, first);
      Tensor to = y.view({size}, first);
      measure_channels(image, from, statistics);
      normalize_channels(image, from, statistics, affine, call.node().real("epsilon"), to);
    }
  });
}

void lrn_cpu(CpuCall& call) {
  const Node& node = call.node();
  const LrnPlan plan{input_images(call), positive(node, "size"), node.real("alpha"),
                     node.real("beta"), node.real("bias")};
  compute_wide(call, plan.x.extents(), [&](Tensor& y) {
    const Tensor x = wide_input(call, kX);
    if (call.wants_reference() || !onednn_lrn(plan, x, y, onednn_cache(call), call))
      lrn_reference(plan, x, y);
  });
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
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::image_norm});
    table.add({.op = "LRN",
               .domain = domain,
               .cpu = lrn_cpu,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::image_norm});
  }
  table.add({.op = "InstanceNormalization", .cpu = instance_norm_cpu, .rows = rows::image_norm});
  table.add({.op = "LpNormalization", .cpu = lp_norm_cpu, .rows = rows::along_axis});
}

}  // namespace winnow
