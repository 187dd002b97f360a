#include "cpu_kernels/reference/resize.h"

#include <algorithm>
#include <cmath>

#include "backend/ops/nn/arguments.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/sampling.h"
#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kRoi, kScales, kSizes };

enum class AspectPolicy : uint8_t { kStretch, kNotLarger, kNotSmaller };

Interpolation interpolation_of(const Node& node) {
  using enum Interpolation;
  return choose<Interpolation>(node, "mode",
                               {{"nearest", kNearest}, {"linear", kLinear}, {"cubic", kCubic}});
}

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

std::vector<ResizeAxis> named_axes(const Node& node, const Extents& x) {
  std::vector<int64_t> named = node.integers("axes");
  if (named.empty())
    for (int64_t axis = 0; axis < std::ssize(x); ++axis) named.push_back(axis);
  std::vector<ResizeAxis> axes;
  for (const int64_t name : named) {
    const int axis = normalize_axis(name, std::ssize(x));
    for (const ResizeAxis& earlier : axes)
      if (earlier.axis == axis) throw invalid("axis {} is named twice", name);
    axes.push_back({.axis = axis, .from = x[axis]});
  }
  return axes;
}

// Exporters pass an empty tensor for an input that they leave out.
bool is_given(const OpCall& call, Input input) {
  return call.has_input(input) && call.host(input).size() > 0;
}

void expect_count(const OpCall& call, Input input, std::string_view name, std::size_t count) {
  const int64_t given = call.has_input(input) ? call.host(input).size() : 0;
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

ResizePlan plan_resize(const OpCall& call) {
  ResizePlan plan = read_modes(call.node());
  std::vector<ResizeAxis> axes = named_axes(call.node(), input_extents(call, kX));
  if (is_given(call, kScales) == is_given(call, kSizes))
    throw invalid("exactly one of scales and sizes must be given");
  if (is_given(call, kScales)) {
    expect_count(call, kScales, "scales", axes.size());
    apply_scales(to_doubles(call.host(kScales)), axes);
  } else {
    expect_count(call, kSizes, "sizes", axes.size());
    apply_sizes(call.integers(kSizes), aspect_policy(call.node()), axes);
  }
  if (plan.mapping == ResizePlan::Mapping::kCrop) {
    expect_count(call, kRoi, "roi", 2 * axes.size());
    const std::vector<double> roi = to_doubles(call.host(kRoi));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].crop_begin = roi[i];
      axes[i].crop_end = roi[axes.size() + i];
    }
  }
  for (const ResizeAxis& axis : axes) {
    if (scale_of(axis) == 1 && axis.crop_begin == 0 && axis.crop_end == 1) continue;
    // Shrinking first keeps every intermediate within the size of the input or the output.
    plan.axes.insert(std::upper_bound(plan.axes.begin(), plan.axes.end(), axis, shrinks_more),
                     axis);
  }
  return plan;
}

void resize_cpu(CpuCall& call) {
  call.set_output(0, resize(plan_resize(call), call.input(kX), call));
}

void grid_sample_cpu(CpuCall& call) {
  using Padding = GridSamplePlan::Padding;
  const Node& node = call.node();
  const GridSamplePlan plan{interpolation_of(node),
                            choose<Padding>(node, "padding_mode",
                                            {{"zeros", Padding::kZeros},
                                             {"border", Padding::kBorder},
                                             {"reflection", Padding::kReflection}}),
                            node.flag("align_corners")};
  const Extents x = input_extents(call, 0), grid = input_extents(call, 1);
  if (x.size() < 3 || grid.size() != x.size() || grid[0] != x[0] ||
      grid.back() != std::ssize(x) - 2)
    throw invalid("a grid of shape {} does not fit an input of shape {}", to_string(grid),
                  to_string(x));
  Extents extents{x[0], x[1]};
  extents.insert(extents.end(), grid.begin() + 1, grid.end() - 1);
  if (!is_one_of(NumberAndBoolTypes{}, call.type(0))) throw_unsupported_type(call.type(0));
  const bool fits_float = is_floating(call.type(0)) && call.type(0) != DType::kFloat64 &&
                          call.type(1) != DType::kFloat64;
  const DType type = fits_float ? DType::kFloat32 : DType::kFloat64;
  Tensor y = call.allocate(type, extents);
  grid_sample(plan, input_as(call, 0, type), input_as(call, 1, type), y, call);
  call.set_output(0, as_type(call, y, call.type(0)));
}

}  // namespace

void register_resize(OpTable& table) {
  table.add({.op = "Resize",
             .cpu = resize_cpu,
             .host_inputs = {kRoi, kScales, kSizes},
             .channels_last = ChannelsLast::kListsAxes,
             .rows = rows::resize});
  table.add(
      {.op = "GridSample", .first_opset = 16, .cpu = grid_sample_cpu, .rows = rows::grid_sample});
}

}  // namespace winnow
