#include "cpu_kernels/reference/resize.h"

#include <algorithm>
#include <cmath>

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/device_math.h"
#include "backend/ops/nn/image_batch.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/wide.h"
#include "cuda_kernels/nn/resize.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kRoi, kScales, kSizes };

enum class AspectPolicy : uint8_t { kStretch, kNotLarger, kNotSmaller };

ResizePlan read_modes(const Node& node) {
  using enum ResizePlan::Mapping;
  using enum ResizePlan::Rounding;
  return {.interpolation = interpolation_of(node),
          .mapping = choose<ResizePlan::Mapping>(node, "coordinate_transformation_mode",
                                                 {{"half_pixel", kHalfPixel},
                                                  {"half_pixel_symmetric", kHalfPixelSymmetric},
                                                  {"pytorch_half_pixel", kPytorchHalfPixel},
                                                  {"tf_half_pixel_for_nn", kTfHalfPixel},
                                                  {"align_corners", kAlignCorners},
                                                  {"asymmetric", kAsymmetric},
                                                  {"tf_crop_and_resize", kCrop}}),
          .rounding = choose<ResizePlan::Rounding>(node, "nearest_mode",
                                                   {{"round_prefer_floor", kHalfDown},
                                                    {"round_prefer_ceil", kHalfUp},
                                                    {"floor", kFloor},
                                                    {"ceil", kCeil}}),
          .cubic_coefficient = node.real("cubic_coeff_a"),
          .extrapolation = node.real("extrapolation_value"),
          .antialias = node.flag("antialias"),
          .exclude_outside = node.flag("exclude_outside")};
}

// A length that only the device knows counts as its capacity.
std::vector<ResizeAxis> named_axes(const Node& node, const Shape& x) {
  std::vector<int64_t> named = node.integers("axes");
  if (named.empty())
    for (int64_t axis = 0; axis < std::ssize(x); ++axis) named.push_back(axis);
  std::vector<ResizeAxis> axes;
  for (const int64_t name : named) {
    const int axis = normalize_axis(name, std::ssize(x));
    for (const ResizeAxis& earlier : axes)
      if (earlier.axis == axis) throw invalid("axis {} is named twice", name);
    axes.push_back({.axis = axis, .from = x[axis].capacity()});
  }
  return axes;
}

// Exporters pass an empty tensor for an input that they leave out.
bool is_given(const OpCall& call, Input input) {
  return call.has_input(input) && capacity(call.shape(input)) > 0;
}

void expect_count(const OpCall& call, Input input, std::string_view name, std::size_t count) {
  const int64_t given = call.has_input(input) ? product(call.shape(input)).value() : 0;
  if (given != static_cast<int64_t>(count))
    throw invalid("{} must have {} values, but has {}", name, count, given);
}

int64_t whole_length(double length) {
  constexpr double kTooLong = 0x1p62;
  if (length >= kTooLong) throw error<LimitExceeded>("a resized length of {} overflows", length);
  return static_cast<int64_t>(length);
}

void apply_scales(const std::vector<double>& scales, std::vector<ResizeAxis>& axes) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0) || std::isinf(scales[i]))
      throw invalid("a scale must be positive and finite, but is {}", scales[i]);
    // ONNX's shape inference multiplies in float, so that 10 * 0.7 is 7.
    const double exact = static_cast<double>(axes[i].from) * scales[i];
    constexpr double kLargestExactFloat = 0x1p24;
    axes[i].to = whole_length(exact < kLargestExactFloat ? static_cast<float>(exact) : exact);
    axes[i].scale_numerator = scales[i];
    axes[i].scale_denominator = 1;
  }
}

double scale_of(const ResizeAxis& axis) { return axis.scale_numerator / axis.scale_denominator; }

bool shrinks_more(const ResizeAxis& a, const ResizeAxis& b) { return scale_of(a) < scale_of(b); }

void apply_sizes(const Extents& sizes, AspectPolicy policy, std::vector<ResizeAxis>& axes) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0 || (axes[i].from == 0 && sizes[i] > 0))
      throw invalid("a length of {} cannot be resized to {}", axes[i].from, sizes[i]);
    const bool is_empty = axes[i].from == 0;
    axes[i].to = sizes[i];
    axes[i].scale_numerator = is_empty ? 1 : static_cast<double>(sizes[i]);
    axes[i].scale_denominator = is_empty ? 1 : static_cast<double>(axes[i].from);
  }
  if (policy == AspectPolicy::kStretch) return;
  const auto [least, most] = std::minmax_element(axes.begin(), axes.end(), shrinks_more);
  const ResizeAxis chosen = policy == AspectPolicy::kNotLarger ? *least : *most;
  for (ResizeAxis& axis : axes) {
    axis.scale_numerator = chosen.scale_numerator;
    axis.scale_denominator = chosen.scale_denominator;
    axis.to = whole_length(std::round(scale_of(chosen) * static_cast<double>(axis.from)));
  }
}

AspectPolicy aspect_policy(const Node& node) {
  using enum AspectPolicy;
  if (!node.has("keep_aspect_ratio_policy")) return kStretch;
  return choose<AspectPolicy>(
      node, "keep_aspect_ratio_policy",
      {{"stretch", kStretch}, {"not_larger", kNotLarger}, {"not_smaller", kNotSmaller}});
}

// Exports that keep the batch pass its length as one of the sizes.
Extents wanted_sizes(const OpCall& call, const std::vector<ResizeAxis>& axes, AspectPolicy policy) {
  const Shape x = call.shape(kX), given = call.dims(kSizes);
  Extents sizes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim& length = x[axes[i].axis];
    const bool stays = policy == AspectPolicy::kStretch && provably_equal(given[i], length);
    if (!stays) length.value();
    sizes.push_back(stays ? length.capacity() : given[i].value());
  }
  return sizes;
}

ResizePlan plan_resize(const OpCall& call) {
  const Shape x = call.shape(kX);
  ResizePlan plan = read_modes(call.node());
  std::vector<ResizeAxis> axes = named_axes(call.node(), x);
  if (is_given(call, kScales) == is_given(call, kSizes))
    throw invalid("exactly one of scales and sizes must be given");
  if (is_given(call, kScales)) {
    expect_count(call, kScales, "scales", axes.size());
    apply_scales(to_doubles(call.host(kScales)), axes);
  } else {
    expect_count(call, kSizes, "sizes", axes.size());
    const AspectPolicy policy = aspect_policy(call.node());
    apply_sizes(wanted_sizes(call, axes, policy), policy, axes);
  }
  if (plan.mapping == ResizePlan::Mapping::kCrop) {
    expect_count(call, kRoi, "roi", 2 * axes.size());
    const std::vector<double> roi = to_doubles(call.host(kRoi));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].crop_begin = roi[i];
      axes[i].crop_end = roi[axes.size() + i];
    }
  }
  for (ResizeAxis& axis : axes) {
    if (scale_of(axis) == 1 && axis.crop_begin == 0 && axis.crop_end == 1) continue;
    axis.from = x[axis.axis].value();
    // Shrinking first keeps every intermediate within the size of the input or the output.
    plan.axes.insert(std::upper_bound(plan.axes.begin(), plan.axes.end(), axis, shrinks_more),
                     axis);
  }
  return plan;
}

void resize_cpu(CpuCall& call) {
  call.set_output(0, resize(plan_resize(call), call.input(kX), call));
}

// What lies after the resized axes, or else before them, serves as the images' channels.
ResizePass pass_over(std::span<const ResizeAxis> axes, const Shape& x) {
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizeAxis::axis);
  const int first = least.axis, end = most.axis + 1;
  const Extents from = to_extents({x.begin() + first, x.begin() + end});
  Extents to = from;
  std::vector<const ResizeAxis*> resized(from.size());
  for (const ResizeAxis& axis : axes) {
    resized[axis.axis - first] = &axis;
    to[axis.axis - first] = axis.to;
  }
  const int64_t inner = product(x, end, static_cast<int>(x.size())).value();
  const bool last = inner != 1;
  const int batch_axes = last ? first : std::min(first, 1);
  const Dim batch = product(x, 0, batch_axes);
  const int64_t channels = last ? inner : product(x, batch_axes, first).value();
  return {batch, make_images(batch.capacity(), channels, from, last),
          make_images(batch.capacity(), channels, to, last), resized};
}

// Nothing where the node has been declined.
std::optional<DeviceTensor> resize_axes(CudaCall& call, const ResizePlan& plan,
                                        std::span<const ResizeAxis> axes, const DeviceTensor& x) {
  constexpr int64_t kMaxTableEntries = 1 << 26;
  DeviceTensor y{x.type, x.shape};
  for (const ResizeAxis& axis : axes) y.shape[axis.axis] = axis.to;
  y.data = call.recorder().scratch(checked_mul(capacity(y.shape), dtype_size(y.type)));
  if (capacity(y.shape) == 0) return y;
  const ResizePass pass = pass_over(axes, x.shape);
  if (decline_unless_pixels_fit(call, {pass.x, pass.y})) return std::nullopt;
  for (std::size_t i = 0; i < pass.axes.size(); ++i) {
    const int64_t width = pass.axes[i] != nullptr ? filter_width(plan, *pass.axes[i]) : 1;
    if (pass.y.spatial[i] <= kMaxTableEntries / width) continue;
    call.decline("an axis is too long for a table of its filters");
    return std::nullopt;
  }
  if (plan.interpolation == Interpolation::kNearest) {
    launch_resize_nearest(plan, pass, extrapolated_element(plan, x.type), x.data, y.data,
                          call.recorder());
  } else {
    launch_resize_filtered(plan, pass, x.type, x.data, y.data, call.recorder());
  }
  return y;
}

// Up to three neighbouring axes take one launch. Other work goes axis by axis, in the reference's
// order and types, which gives integers the reference's results.
void resize_cuda(CudaCall& call) {
  const ResizePlan plan = plan_resize(call);
  const DType type = call.type(kX);
  if (plan.axes.empty()) return call.set_output(0, call.input(kX));
  const bool mixes = plan.interpolation != Interpolation::kNearest;
  if (dtype_size(type) > sizeof(int64_t) || (mixes && !is_one_of(NumberAndBoolTypes{}, type)))
    return call.decline(fmt::format("Resize has no CUDA kernel for {}", type));
  const auto [least, most] = std::ranges::minmax(plan.axes, {}, &ResizeAxis::axis);
  const bool is_whole = mixes && !is_floating(type);
  const bool at_once = most.axis - least.axis < kMaxSpatialAxes && !is_whole;
  const DType working = at_once || !mixes ? type : is_whole ? DType::kFloat64 : wide_type(type);

  Recorder& recorder = call.recorder();
  std::optional<DeviceTensor> y = cast_on_device(call.input(kX), working, recorder);
  const std::size_t step = at_once ? plan.axes.size() : 1;
  for (std::size_t done = 0; done < plan.axes.size(); done += step) {
    y = resize_axes(call, plan, std::span(plan.axes).subspan(done, step), *y);
    if (!y) return;
  }
  if (is_whole) y = apply_on_device(ScalarOp::kRound, {*y}, recorder);
  call.set_output(0, cast_on_device(*y, type, recorder));
}

}  // namespace

void register_resize(OpTable& table) {
  table.add({.op = "Resize",
             .cpu = resize_cpu,
             .cuda = on_cuda(resize_cuda),
             .host_inputs = {kRoi, kScales, kSizes},
             .channels_last = ChannelsLast::kListsAxes,
             .rows = rows::resize});
}

}  // namespace winnow
