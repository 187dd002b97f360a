#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/image_batch.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/sampling.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/nn/sampling.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kGrid };

GridSamplePlan plan_grid_sample(const OpCall& call) {
  using Padding = SamplingRule::Padding;
  const Node& node = call.node();
  const SamplingRule rule{interpolation_of(node),
                          choose<Padding>(node, "padding_mode",
                                          {{"zeros", Padding::kZeros},
                                           {"border", Padding::kBorder},
                                           {"reflection", Padding::kReflection}}),
                          node.flag("align_corners")};
  const Shape x = call.shape(kX), grid = call.shape(kGrid);
  if (x.size() < 3 || grid.size() != x.size() || grid[0] != x[0] ||
      grid.back() != std::ssize(x) - 2)
    throw invalid("a grid of shape {} does not fit an input of shape {}", to_string(grid),
                  to_string(x));
  const Images images = images_at_capacity(call);
  return {images,
          make_images(images.batch, images.channels, to_extents({grid.begin() + 1, grid.end() - 1}),
                      images.channels_last),
          rule};
}

void grid_sample_cpu(CpuCall& call) {
  const GridSamplePlan plan = plan_grid_sample(call);
  if (!is_one_of(NumberAndBoolTypes{}, call.type(kX))) throw_unsupported_type(call.type(kX));
  const bool fits_float = is_pixel_type(call.type(kX)) && is_pixel_type(call.type(kGrid));
  const DType type = fits_float ? DType::kFloat32 : DType::kFloat64;
  Tensor y = call.allocate(type, plan.y.extents());
  grid_sample(plan, input_as(call, kX, type), input_as(call, kGrid, type), y, call);
  call.set_output(0, as_type(call, y, call.type(kX)));
}

void grid_sample_cuda(CudaCall& call) {
  const GridSamplePlan plan = plan_grid_sample(call);
  const DeviceTensor x = call.input(kX), grid = call.input(kGrid);
  const DeviceRef y = call.output(0, x.type, batch_shape(plan.y, x.shape[0])).data;
  if (decline_unless_pixels_fit(call, {plan.x, plan.y})) return;
  launch_grid_sample(plan, x.shape[0], x, grid, y, call.recorder());
}

}  // namespace

void register_grid_sample(OpTable& table) {
  for (const std::string_view domain : {std::string_view(), kInternalDomain})
    table.add({.op = "GridSample",
               .domain = domain,
               .first_opset = 16,
               .cpu = grid_sample_cpu,
               .cuda = on_cuda(grid_sample_cuda),
               .cuda_takes = is_pixel_type,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::grid_sample});
}

}  // namespace winnow
