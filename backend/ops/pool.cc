#include "cpu_kernels/reference/pool.h"

#include "backend/ops/layout.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/image_batch.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/pool.h"
#include "cpu_kernels/tuned/reduce.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/nn/pool.h"

namespace winnow {
namespace {

using enum PoolPlan::Kind;

enum class Reach : uint8_t { kWindow, kGlobal };

double norm_order(const Node& node) {
  const auto order = static_cast<double>(node.integer("p"));
  if (!(order > 0)) throw invalid("p must be positive, but is {}", order);
  return order;
}

Window whole_image(const Extents& spatial) {
  Window window;
  for (const int64_t length : spatial)
    window.push_back({.length = length, .places = 1, .kernel = length});
  return window;
}

PoolPlan plan_pool(const OpCall& call, PoolPlan::Kind kind, Reach reach) {
  const Node& node = call.node();
  const Images x = images_at_capacity(call);
  const Window window = reach == Reach::kGlobal
                            ? whole_image(x.spatial)
                            : slide_window(node, node.integers("kernel_shape"), x.spatial);
  return {.kind = kind,
          .x = x,
          .y = make_images(x.batch, x.channels, each_axis(window, &WindowAxis::places),
                           x.channels_last),
          .window = window,
          .counts_padding = node.flag("count_include_pad"),
          .column_major_indices = node.flag("storage_order"),
          .order = kind == kNorm ? norm_order(node) : 1};
}

// The reduction that gives the same, where one window covers just the image.
std::optional<ReduceKind> as_reduction(const PoolPlan& plan) {
  const auto covers_all = [](const WindowAxis& axis) {
    return axis.places == 1 && axis.kernel == axis.length && axis.dilation == 1 &&
           axis.pad_begin == 0;
  };
  if (plan.x.positions == 0 || !std::ranges::all_of(plan.window, covers_all)) return std::nullopt;
  if (plan.kind == kAverage) return ReduceKind::kMean;
  if (plan.kind == kMax) return ReduceKind::kMax;
  if (plan.order == 1) return ReduceKind::kL1;
  return plan.order == 2 ? std::optional(ReduceKind::kL2) : std::nullopt;
}

AxisSplit channel_lines(const Images& images, const Dim& batch) {
  if (images.channels_last) return {batch, images.positions, images.channels};
  return {batch * images.channels, images.positions, 1};
}

void run_pool(CpuCall& call, const PoolPlan& plan) {
  // Float also holds each of the bytes that MaxPool takes.
  const DType type = call.type(0) == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const Tensor x = input_as(call, 0, type);
  Tensor y = call.allocate(type, plan.y.extents());
  if (call.wants_output(1)) {
    Tensor indices = call.output(1, DType::kInt64, y.extents());
    pool_reference(plan, x, y, indices.mutable_values<int64_t>().data());
  } else if (!call.wants_reference() && plan.kind == kMax && suits_max_pool_tuned(plan, type)) {
    max_pool_tuned(plan, x, y, call);
  } else if (!call.wants_reference() && type == DType::kFloat32 &&
             as_reduction(plan) == ReduceKind::kMean) {
    reduce_tuned({ReduceKind::kMean, type, channel_lines(plan.x, plan.x.batch)}, x, y, call);
  } else if (call.wants_reference() || !onednn_pool(plan, x, y, onednn_cache(call), call)) {
    pool_reference(plan, x, y, nullptr);
  }
  call.set_output(0, as_type(call, y, call.type(0)));
}

template <PoolPlan::Kind kKind, Reach kReach>
void pool_cpu(CpuCall& call) {
  run_pool(call, plan_pool(call, kKind, kReach));
}

template <PoolPlan::Kind kKind, Reach kReach>
void pool_cuda(CudaCall& call) {
  const PoolPlan plan = plan_pool(call, kKind, kReach);
  const DeviceTensor x = call.input(0);
  const Dim batch = x.shape[0];
  const Shape shape = batch_shape(plan.y, batch);
  const DeviceRef y = call.output(0, x.type, shape).data;
  // A reduction orders zeros by their signs, where MaxPool takes the first.
  const bool may_reduce = kKind != kMax || kReach == Reach::kGlobal;
  if (const std::optional<ReduceKind> kind = as_reduction(plan); kind && may_reduce)
    return launch_fusable(
        {ReducePlan{*kind, x.type, channel_lines(plan.x, batch)}, x.type, {x.data}, y},
        call.recorder());
  const DeviceRef indices =
      call.wants_output(1) ? call.output(1, DType::kInt64, shape).data : DeviceRef{};
  if (decline_unless_pixels_fit(call, {plan.x, plan.y}, plan.window)) return;
  launch_pool(plan, batch, x.type, x.data, y, indices, call.recorder());
}

bool is_pixel_or_index(DType type) { return is_pixel_type(type) || type == DType::kInt64; }

template <PoolPlan::Kind kKind, Reach kReach>
void add_pool(OpTable& table, std::string_view op) {
  for (const std::string_view domain : {std::string_view(), kInternalDomain})
    table.add({.op = op,
               .domain = domain,
               .cpu = pool_cpu<kKind, kReach>,
               .cuda = on_cuda(pool_cuda<kKind, kReach>),
               .cuda_takes = is_pixel_or_index,
               .exact = kKind == kMax && kReach == Reach::kWindow,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = kReach == Reach::kGlobal ? rows::global_pool : rows::pool});
}

// The indices count in the output, as MaxPool's do in its input.
Shape unpooled_shape(const OpCall& call) {
  const Images x = images_at_capacity(call);
  const Shape shape = call.shape(0);
  if (call.shape(1) != shape)
    throw invalid("the indices must have shape {}, but have {}", to_string(shape),
                  to_string(call.shape(1)));
  const Window window = spread_window(call.node(), call.node().integers("kernel_shape"), x.spatial);
  const Images implied = make_images(x.batch, x.channels, each_axis(window, &WindowAxis::length));
  const Shape wanted = call.has_input(2) ? lengths_in(call, 2) : batch_shape(implied, shape[0]);
  if (wanted.size() != shape.size())
    throw invalid("output_shape {} must have {} values", to_string(wanted), shape.size());
  return wanted;
}

void max_unpool_cpu(CpuCall& call) {
  Tensor y = call.output(0, call.type(0), unpooled_shape(call));
  max_unpool(call.input(0), call.input(1), y);
}

void max_unpool_cuda(CudaCall& call) {
  const Shape shape = unpooled_shape(call);
  const DeviceTensor x = call.input(0), indices = call.input(1);
  launch_max_unpool(product(x.shape), product(shape), dtype_size(x.type), x.data, indices.data,
                    call.output(0, x.type, shape).data, call.recorder());
}

}  // namespace

void register_pool(OpTable& table) {
  add_pool<kMax, Reach::kWindow>(table, "MaxPool");
  add_pool<kAverage, Reach::kWindow>(table, "AveragePool");
  add_pool<kNorm, Reach::kWindow>(table, "LpPool");
  add_pool<kMax, Reach::kGlobal>(table, "GlobalMaxPool");
  add_pool<kAverage, Reach::kGlobal>(table, "GlobalAveragePool");
  add_pool<kNorm, Reach::kGlobal>(table, "GlobalLpPool");
  table.add({.op = "MaxUnpool",
             .first_opset = 9,
             .cpu = max_unpool_cpu,
             .cuda = on_cuda(max_unpool_cuda),
             .cuda_takes = is_pixel_or_index,
             .host_inputs = {2},
             .exact = true,
             .may_fault = true});
}

}  // namespace winnow
