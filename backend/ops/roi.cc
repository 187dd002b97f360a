#include "cpu_kernels/reference/roi.h"

#include "backend/ops/index_rules.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/image_batch.h"
#include "cpu_kernels/tuned/roi_align.h"
#include "cuda_kernels/nn/roi_align.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kRois, kImageIndices };

// Far more than any model uses. It bounds the work for one output element.
constexpr int64_t kMaxSamplingRatio = 1024;

Images feature_map(const OpCall& call) {
  if (call.shape(kX).size() == 4)
    if (Images x = images_at_capacity(call); x.positions > 0) return x;
  throw invalid("the input must be [batch, channels, height, width] with pixels, but is {}",
                to_string(input_extents(call, kX)));
}

Dim count_rois(const OpCall& call, int64_t columns) {
  const Shape rois = call.shape(kRois);
  if (rois.size() != 2 || rois[1] != columns)
    throw invalid("rois must have {} columns, but has shape {}", columns, to_string(rois));
  return rois[0];
}

bool shifts_half_pixel(const Node& node) {
  return choose<bool>(node, "coordinate_transformation_mode",
                      {{"half_pixel", true}, {"output_half_pixel", false}});
}

RoiAlignPlan plan_roi_align(const OpCall& call) {
  const Node& node = call.node();
  const Images x = feature_map(call);
  const Dim rois = count_rois(call, kRoiCoordinates);
  const Shape indices = call.shape(kImageIndices);
  if (indices.size() != 1 || indices[0] != rois)
    throw invalid("batch_indices must have shape [{}], but has {}", rois, to_string(indices));
  const int64_t sampling_ratio = node.integer("sampling_ratio");
  if (sampling_ratio > kMaxSamplingRatio)
    throw error<LimitExceeded>("sampling_ratio {} is over {}", sampling_ratio, kMaxSamplingRatio);
  return {.rois = rois,
          .images = call.shape(kX)[0],
          .channels = x.channels,
          .height = x.spatial[0],
          .width = x.spatial[1],
          .bins_down = positive(node, "output_height"),
          .bins_across = positive(node, "output_width"),
          .sampling_ratio = sampling_ratio,
          .spatial_scale = node.real("spatial_scale"),
          .half_pixel = shifts_half_pixel(node),
          .takes_max = choose<bool>(node, "mode", {{"avg", false}, {"max", true}}),
          .channels_last = x.channels_last};
}

Shape pooled_shape(const RoiAlignPlan& plan) {
  return batch_shape(aligned_regions(plan), plan.rois);
}

void roi_align_cpu(CpuCall& call) {
  const RoiAlignPlan plan = plan_roi_align(call);
  compute_wide(call, to_extents(pooled_shape(plan)), [&](Tensor& y) {
    if (y.size() == 0) return;
    const auto images = call.input(kImageIndices).values<int64_t>();
    check_image_indices(plan, images);
    const auto kernel = call.wants_reference() ? roi_align_reference : roi_align_tuned;
    kernel(plan, wide_input(call, kX), wide_input(call, kRois), images, y, call);
  });
}

void roi_align_cuda(CudaCall& call) {
  const RoiAlignPlan plan = plan_roi_align(call);
  const DeviceRef x = call.input(kX).data, rois = call.input(kRois).data;
  const DeviceRef image_indices = call.input(kImageIndices).data;
  const DeviceRef y = call.output(0, call.type(kX), pooled_shape(plan)).data;
  if (decline_unless_pixels_fit(call, {feature_map(call), aligned_regions(plan)})) return;
  launch_roi_align(plan, call.type(kX), x, rois, image_indices, y, call.recorder());
}

void max_roi_pool_cpu(CpuCall& call) {
  const Images x = feature_map(call);
  const int64_t rois = count_rois(call, 1 + kRoiCoordinates).value();
  const Extents& bins = call.node().integers("pooled_shape");
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1)
    throw invalid("pooled_shape must be a height and a width, but is {}", to_string(bins));
  compute_wide(call, {rois, x.channels, bins[0], bins[1]}, [&](Tensor& y) {
    max_roi_pool(wide_input(call, kX), wide_input(call, kRois), call.node().real("spatial_scale"),
                 y);
  });
}

}  // namespace

void register_roi(OpTable& table) {
  for (const std::string_view domain : {std::string_view(), kInternalDomain})
    table.add({.op = "RoiAlign",
               .domain = domain,
               .first_opset = 10,
               .cpu = roi_align_cpu,
               .cuda = on_cuda(roi_align_cuda),
               .may_fault = true,
               .indices = {2, bound_of_axis},
               .cost = Cost::kSelects,
               .channels_last = ChannelsLast::kInternalOp});
  table.add({.op = "MaxRoiPool", .cpu = max_roi_pool_cpu});
}

}  // namespace winnow
