// Ops whose outputs are strided views of their first input.
#include <algorithm>
#include <array>
#include <numeric>

#include "backend/ops/layout.h"
#include "backend/ops/nn/image_batch.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/layout.h"
#include "cpu_kernels/tuned/layout.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"

namespace winnow {
namespace {

// One output: the elements of `view`, under `shape`.
struct ViewOutput {
  Shape shape;
  StridedView view;
};

using ViewOutputs = std::vector<ViewOutput>;

// Counts a negative bound from the end. Bounds such as INT64_MIN are cut short first.
Dim from_start(const Dim& bound, const Dim& length) {
  if (bound >= 0) return min(bound, length.capacity());
  return max(bound, -length.capacity() - 1) + length;
}

void slice_axis(StridedView& view, int axis, const Dim& start, const Dim& end, int64_t step) {
  const Dim length = view.extents[axis];
  Dim first = max(from_start(start, length), 0);
  Dim distance = 0;
  if (step > 0) {
    // A start past the end gives no elements, so it needs no clamp, and the offset stays known.
    distance = min(from_start(end, length), length) - first;
  } else {
    first = min(first, length - 1);
    distance = first - max(from_start(end, length), -1);
  }
  // Any step as long as the axis takes one element, and this one cannot overflow a stride.
  const int64_t longest = std::max<int64_t>(length.capacity(), 1);
  step = std::clamp(step, -longest, longest);
  view.extents[axis] = ceil_div(max(distance, 0), std::abs(step));
  if (view.extents[axis].capacity() > 0) view.offset = view.offset + first * view.strides[axis];
  view.strides[axis] = view.strides[axis] * step;
}

ViewOutputs plan_slice(const OpCall& call) {
  StridedView view = dense_view(call.shape(0));
  const Shape starts = call.dims(1);
  const Shape ends = call.dims(2);
  const std::vector<int> axes = axes_or_leading(call, 3, std::ssize(starts), view.rank());
  const Extents steps = call.has_input(4) ? call.integers(4) : Extents(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    throw invalid("starts, ends, axes and steps differ in length: {}, {}, {} and {}", starts.size(),
                  ends.size(), axes.size(), steps.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) throw invalid("the step along axis {} is 0", axes[i]);
    slice_axis(view, axes[i], starts[i], ends[i], steps[i]);
  }
  ViewOutputs outputs;
  outputs.push_back({view.extents, std::move(view)});
  return outputs;
}

ViewOutputs plan_transpose(const OpCall& call) {
  const StridedView x = dense_view(call.shape(0));
  Extents perm = call.node().integers("perm");
  if (perm.empty()) {
    perm.resize(x.rank());
    std::iota(perm.rbegin(), perm.rend(), 0);
  }
  if (std::ssize(perm) != x.rank())
    throw invalid("perm {} does not fit shape {}", to_string(perm), to_string(x.extents));
  const StridedView view = permuted(x, distinct_axes(perm, x.rank()));
  return {{view.extents, view}};
}

ViewOutputs plan_expand(const OpCall& call) {
  const Shape x = call.shape(0);
  const Shape shape = broadcast(x, lengths_in(call, 1));
  return {{shape, broadcast_view(x, shape)}};
}

ViewOutputs plan_tile(const OpCall& call) {
  const StridedView x = dense_view(call.shape(0));
  const Shape repeats = lengths_in(call, 1);
  if (std::ssize(repeats) != x.rank())
    throw invalid("repeats {} do not fit shape {}", to_string(repeats), to_string(x.extents));
  ViewOutput output;
  for (int axis = 0; axis < x.rank(); ++axis) {
    output.shape.push_back(repeats[axis] * x.extents[axis]);
    output.view.add_axis(repeats[axis], 0);
    output.view.add_axis(x.extents[axis], x.strides[axis]);
  }
  return {output};
}

// Equal parts, of which the last may be shorter from opset 18 on.
Shape even_lengths(const Node& node, const Dim& length, int parts) {
  if (const int64_t asked = node.integer("num_outputs", parts); asked != parts)
    throw invalid("num_outputs is {}, but the node has {} outputs", asked, parts);
  Shape lengths(parts, ceil_div(length, parts));
  lengths.back() = length - lengths.front() * (parts - 1);
  if (lengths.back() < 0 || (node.opset < 18 && lengths.back() != lengths.front()))
    throw invalid("an axis of length {} does not split into {} equal parts", length, parts);
  return lengths;
}

ViewOutputs plan_split(const OpCall& call) {
  const Shape x = call.shape(0);
  const int axis = normalize_axis(call.node().integer("axis", 0), std::ssize(x));
  const int parts = call.output_count();
  Shape lengths = call.has_input(1) ? lengths_in(call, 1) : Shape{};
  if (lengths.empty()) lengths = even_lengths(call.node(), x[axis], parts);
  if (std::ssize(lengths) != parts)
    throw invalid("split {} does not fit the node's {} outputs", to_string(lengths), parts);
  ViewOutputs outputs;
  for (const StridedView& view : split_views(x, axis, lengths))
    outputs.push_back({view.extents, view});
  return outputs;
}

// The input's sizes, and the side of the blocks that move between depth and space.
struct BlockedImages {
  Dim batch, channels, height, width;
  int64_t side;
};

BlockedImages blocked_images(const OpCall& call) {
  const Shape x = call.shape(0);
  const int64_t side = call.node().integer("blocksize");
  if (x.size() != 4) throw invalid("the input must have rank 4, but has shape {}", to_string(x));
  if (side < 1) throw invalid("blocksize {} is not positive", side);
  if (has_channels_last(call.node())) return {x[0], x[3], x[1], x[2], side};
  return {x[0], x[1], x[2], x[3], side};
}

Dim divide_exactly(const Dim& length, int64_t by, std::string_view what) {
  const Dim quotient = length / by;
  if (quotient * by != length) throw invalid("{} {} is not a multiple of {}", what, length, by);
  return quotient;
}

// The axes that both ops permute. An image in space has a row and a column of blocks, and of pixels
// within each; one in depth has those last two among its channels.
enum BlockAxis : uint8_t { kBatch, kDepth, kRow, kColumn, kDown, kAcross };
using BlockOrder = std::array<int, 6>;

BlockOrder order_in_space(const Node& node) {
  if (has_channels_last(node)) return {kBatch, kRow, kDown, kColumn, kAcross, kDepth};
  return {kBatch, kDepth, kRow, kDown, kColumn, kAcross};
}

BlockOrder order_in_depth(const Node& node) {
  const std::string_view mode = node.text("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") throw invalid("mode '{}' is neither DCR nor CRD", mode);
  BlockOrder order{kBatch, kDown, kAcross, kDepth, kRow, kColumn};
  if (mode == "CRD") order = {kBatch, kDepth, kDown, kAcross, kRow, kColumn};
  if (has_channels_last(node)) std::rotate(order.begin() + 1, order.begin() + 4, order.end());
  return order;
}

// `lengths` goes by BlockAxis, and `result` has its channels first.
ViewOutputs move_blocks(const Node& node, const Shape& lengths, const BlockOrder& from,
                        const BlockOrder& to, Shape result) {
  Shape stored;
  BlockOrder order{};
  for (std::size_t i = 0; i < order.size(); ++i) {
    stored.push_back(lengths[from[i]]);
    order[i] = static_cast<int>(std::ranges::find(from, to[i]) - from.begin());
  }
  if (has_channels_last(node)) std::rotate(result.begin() + 1, result.begin() + 2, result.end());
  return {{result, permuted(dense_view(stored), order)}};
}

ViewOutputs plan_depth_to_space(const OpCall& call) {
  const Node& node = call.node();
  const auto [batch, channels, height, width, side] = blocked_images(call);
  const Dim depth = divide_exactly(channels, checked_mul(side, side), "depth");
  return move_blocks(node, {batch, depth, height, width, side, side}, order_in_depth(node),
                     order_in_space(node), {batch, depth, height * side, width * side});
}

ViewOutputs plan_space_to_depth(const OpCall& call) {
  const Node& node = call.node();
  const auto [batch, channels, height, width, side] = blocked_images(call);
  const Dim rows = divide_exactly(height, side, "height");
  const Dim columns = divide_exactly(width, side, "width");
  return move_blocks(node, {batch, channels, rows, columns, side, side}, order_in_space(node),
                     order_in_depth(node), {batch, channels * side * side, rows, columns});
}

void set_outputs(CpuCall& call, const ViewOutputs& outputs) {
  for (int i = 0; i < std::ssize(outputs); ++i)
    if (call.wants_output(i))
      call.set_output(
          i, take_view(call, call.input(0), outputs[i].view, to_extents(outputs[i].shape)));
}

[[maybe_unused]] void set_outputs(CudaCall& call, const ViewOutputs& outputs) {
  const DType type = call.type(0);
  const int element_bytes = dtype_size(type);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!call.wants_output(i)) continue;
    const auto& [shape, view] = outputs[i];
    if (capacity(shape) == 0) {
      call.output(i, type, shape);
    } else if (view.offset.is_known() && is_contiguous(view)) {
      call.set_output(i, {type, shape, call.input(0).data + view.offset.value() * element_bytes});
    } else {
      const DeviceRef x = call.input(0).data;
      launch_fusable({view, type, {x}, call.output(i, type, shape).data}, call.recorder());
    }
  }
}

using ViewRule = ViewOutputs (*)(const OpCall&);

template <ViewRule kRule, typename Call>
void run_views(Call& call) {
  set_outputs(call, kRule(call));
}

template <ViewRule kRule>
OpDef view_op(std::string_view name, rows::Rule row_rule) {
  return {.op = name,
          .cpu = run_views<kRule, CpuCall>,
          .cuda = on_cuda(run_views<kRule, CudaCall>),
          .host_inputs = InputSet::from(1),
          .moved_inputs = {0},
          .exact = true,
          .rows = row_rule};
}

}  // namespace

std::vector<StridedView> split_views(const Shape& shape, int axis, const Shape& lengths) {
  if (std::accumulate(lengths.begin(), lengths.end(), Dim(0)) != shape[axis])
    throw invalid("split {} does not add up to {}, the length of axis {}", to_string(lengths),
                  shape[axis], axis);
  std::vector<StridedView> views;
  StridedView view = dense_view(shape);
  for (const Dim& length : lengths) {
    if (!views.empty()) view.offset = view.offset + view.extents[axis] * view.strides[axis];
    view.extents[axis] = length;
    views.push_back(view);
  }
  return views;
}

Tensor take_view(CpuCall& call, const Tensor& x, const StridedView& view, Extents extents) {
  if (element_count(extents) == 0) return call.allocate(x.type(), std::move(extents));
  if (!call.wants_reference() && is_contiguous(view))
    return x.view(std::move(extents), view.offset.value());
  Tensor y = call.allocate(x.type(), std::move(extents));
  if (call.wants_reference() || x.type() == DType::kString) {
    strided_copy_reference(view, x, y);
  } else {
    strided_copy_tuned(view, x, y, call.threads());
  }
  return y;
}

void register_strided(OpTable& table) {
  OpDef slice = view_op<plan_slice>("Slice", rows::slice);
  slice.filters = true;
  slice.channels_last = ChannelsLast::kTakesAxes;
  table.add(slice);
  OpDef split = view_op<plan_split>("Split", rows::split);
  split.channels_last = ChannelsLast::kCutsOnAxis;
  table.add(split);
  table.add(view_op<plan_transpose>("Transpose", rows::transpose));
  table.add(view_op<plan_expand>("Expand", rows::expand));
  table.add(view_op<plan_tile>("Tile", rows::tile));
  for (OpDef blocks : {view_op<plan_depth_to_space>("DepthToSpace", rows::image),
                       view_op<plan_space_to_depth>("SpaceToDepth", rows::image)}) {
    blocks.channels_last = ChannelsLast::kInternalOp;
    table.add(blocks);
    blocks.domain = kInternalDomain;
    table.add(blocks);
  }
}

}  // namespace winnow
