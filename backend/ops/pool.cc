#include "cpu_kernels/reference/pool.h"

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/wide.h"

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
  const Images x = input_images(call);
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

void run_pool(CpuCall& call, const PoolPlan& plan) {
  // Float also holds each of the bytes that MaxPool takes.
  const DType type = call.type(0) == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  const Tensor x = input_as(call, 0, type);
  Tensor y = call.allocate(type, plan.y.extents());
  if (call.wants_output(1)) {
    Tensor indices = call.output(1, DType::kInt64, y.extents());
    pool_reference(plan, x, y, indices.mutable_values<int64_t>().data());
  } else if (call.wants_reference() || !onednn_pool(plan, x, y, onednn_cache(call), call)) {
    pool_reference(plan, x, y, nullptr);
  }
  call.set_output(0, as_type(call, y, call.type(0)));
}

template <PoolPlan::Kind kKind, Reach kReach>
void pool_cpu(CpuCall& call) {
  run_pool(call, plan_pool(call, kKind, kReach));
}

// The indices count in the output, as MaxPool's do in its input.
void max_unpool_cpu(CpuCall& call) {
  const Images x = input_images(call);
  expect_shape(call, 1, "the indices", x.extents());
  const Window window = spread_window(call.node(), call.node().integers("kernel_shape"), x.spatial);
  const Extents implied =
      make_images(x.batch, x.channels, each_axis(window, &WindowAxis::length)).extents();
  const Extents wanted = call.has_input(2) ? call.integers(2) : implied;
  if (wanted.size() != implied.size())
    throw invalid("output_shape {} must have {} values", to_string(wanted), implied.size());
  Tensor y = call.output(0, call.type(0), wanted);
  max_unpool(call.input(0), call.input(1), y);
}

}  // namespace

void register_pool(OpTable& table) {
  for (const std::string_view domain : {std::string_view(), kInternalDomain}) {
    table.add({.op = "MaxPool",
               .domain = domain,
               .cpu = pool_cpu<kMax, Reach::kWindow>,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::pool});
    table.add({.op = "AveragePool",
               .domain = domain,
               .cpu = pool_cpu<kAverage, Reach::kWindow>,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::pool});
    table.add({.op = "GlobalMaxPool",
               .domain = domain,
               .cpu = pool_cpu<kMax, Reach::kGlobal>,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::global_pool});
    table.add({.op = "GlobalAveragePool",
               .domain = domain,
               .cpu = pool_cpu<kAverage, Reach::kGlobal>,
               .channels_last = ChannelsLast::kInternalOp,
               .rows = rows::global_pool});
  }
  table.add({.op = "LpPool", .cpu = pool_cpu<kNorm, Reach::kWindow>, .rows = rows::pool});
  table.add(
      {.op = "GlobalLpPool", .cpu = pool_cpu<kNorm, Reach::kGlobal>, .rows = rows::global_pool});
  table.add({.op = "MaxUnpool", .first_opset = 9, .cpu = max_unpool_cpu, .host_inputs = {2}});
}

}  // namespace winnow
