#include "backend/ops/nn/window.h"

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/image_batch.h"

namespace winnow {
namespace {

enum class AutoPad : uint8_t { kExplicit, kValid, kSameUpper, kSameLower };

AutoPad auto_pad_of(const Node& node) {
  using enum AutoPad;
  if (node.text("auto_pad", "").empty()) return kExplicit;
  return choose<AutoPad>(node, "auto_pad",
                         {{"NOTSET", kExplicit},
                          {"VALID", kValid},
                          {"SAME_UPPER", kSameUpper},
                          {"SAME_LOWER", kSameLower}});
}

void expect_list(std::string_view name, const Extents& values, std::size_t count, int64_t least) {
  if (values.size() != count)
    throw invalid("{} must have {} values, but is {}", name, count, to_string(values));
  for (const int64_t value : values)
    if (value < least)
      throw invalid("{} must be at least {}, but is {}", name, least, to_string(values));
}

// The least value that the attribute may hold is also its default.
Extents list_attribute(const Node& node, std::string_view name, std::size_t count, int64_t least) {
  const Extents& values = node.integers(name);
  if (values.empty()) return Extents(count, least);
  expect_list(name, values, count, least);
  return values;
}

int64_t span_of(const WindowAxis& axis) {
  return checked_add(checked_mul(axis.kernel - 1, axis.dilation), 1);
}

// How far the window reaches from its first place to its last.
int64_t reach_of(const WindowAxis& axis) {
  return checked_add(checked_mul(axis.places - 1, axis.stride), span_of(axis));
}

void split_padding(WindowAxis& axis, int64_t total, AutoPad auto_pad) {
  total = std::max<int64_t>(total, 0);
  axis.pad_begin = auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  axis.pad_end = total - axis.pad_begin;
}

int64_t count_places(const WindowAxis& axis, bool rounds_up) {
  const int64_t padded = checked_add(axis.length, checked_add(axis.pad_begin, axis.pad_end));
  const int64_t room = checked_add(padded - span_of(axis), axis.stride);
  if (room < 0)
    throw invalid("a window that spans {} does not fit a padded length of {}", span_of(axis),
                  padded);
  const int64_t whole = room / axis.stride;
  // A place that rounding adds must start before the padding at the end.
  const bool adds_one =
      rounds_up && room % axis.stride != 0 && whole * axis.stride < axis.length + axis.pad_begin;
  return whole + (adds_one ? 1 : 0);
}

// Checks the weights' rank, and gives their spatial part.
Extents kernel_of(const Node& node, const Images& x, const Extents& weights) {
  if (x.spatial.empty() || weights.size() != x.spatial.size() + 2)
    throw invalid("an input of shape {} and weights of shape {} need one rank, of 3 or more",
                  to_string(x.extents()), to_string(weights));
  Extents kernel(weights.begin() + 2, weights.end());
  const Extents& declared = node.integers("kernel_shape");
  if (!declared.empty() && declared != kernel)
    throw invalid("kernel_shape {} does not match weights of shape {}", to_string(declared),
                  to_string(weights));
  return kernel;
}

InvalidArgument channel_mismatch(const Images& x, const Extents& weights, int64_t groups) {
  return invalid("weights of shape {} do not fit {} input channels in {} groups",
                 to_string(weights), x.channels, groups);
}

}  // namespace

Images make_images(int64_t batch, int64_t channels, Extents spatial, bool channels_last) {
  const int64_t positions = element_count(spatial);
  return {batch, channels, std::move(spatial), positions, channels_last};
}

Images input_images(const OpCall& call) {
  Images images = images_at_capacity(call);
  images.batch = call.shape(0)[0].value();
  return images;
}

Window read_window(const Node& node, const Extents& kernel) {
  const std::size_t rank = kernel.size();
  expect_list("the kernel's shape", kernel, rank, 1);
  element_count(kernel);
  const Extents strides = list_attribute(node, "strides", rank, 1);
  const Extents dilations = list_attribute(node, "dilations", rank, 1);
  const Extents pads = auto_pad_of(node) == AutoPad::kExplicit
                           ? list_attribute(node, "pads", 2 * rank, 0)
                           : Extents(2 * rank);
  Window window(rank);
  for (std::size_t i = 0; i < rank; ++i)
    window[i] = {.kernel = kernel[i],
                 .stride = strides[i],
                 .dilation = dilations[i],
                 .pad_begin = pads[i],
                 .pad_end = pads[rank + i]};
  return window;
}

Window slide_window(const Node& node, const Extents& kernel, const Extents& spatial) {
  expect_list("the kernel's shape", kernel, spatial.size(), 1);
  const AutoPad auto_pad = auto_pad_of(node);
  Window window = read_window(node, kernel);
  for (std::size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    axis.length = spatial[i];
    if (auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower) {
      axis.places = ceil_div(axis.length, axis.stride);
      split_padding(axis, reach_of(axis) - axis.length, auto_pad);
    } else {
      axis.places = count_places(axis, auto_pad == AutoPad::kExplicit && node.flag("ceil_mode"));
    }
  }
  return window;
}

Window spread_window(const Node& node, const Extents& kernel, const Extents& places) {
  const std::size_t rank = places.size();
  expect_list("the kernel's shape", kernel, rank, 1);
  const AutoPad auto_pad = auto_pad_of(node);
  const bool is_same = auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower;
  const Extents extra = list_attribute(node, "output_padding", rank, 0);
  Extents wanted = node.integers("output_shape");
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty()) expect_list("output_shape", wanted, rank, 0);

  Window window = read_window(node, kernel);
  for (std::size_t i = 0; i < rank; ++i) {
    WindowAxis& axis = window[i];
    axis.places = places[i];
    const int64_t full = checked_add(reach_of(axis), extra[i]);
    if (wanted.empty() && !is_same) {
      axis.length = checked_add(full, -checked_add(axis.pad_begin, axis.pad_end));
    } else {
      axis.length = wanted.empty() ? checked_mul(axis.places, axis.stride) : wanted[i];
      split_padding(axis, checked_add(full, -axis.length), auto_pad);
    }
  }
  return window;
}

Extents each_axis(const Window& window, int64_t WindowAxis::* field) {
  Extents values;
  for (const WindowAxis& axis : window) values.push_back(axis.*field);
  return values;
}

ConvPlan plan_conv(const OpCall& call, int weights, int bias) {
  const Node& node = call.node();
  const Images x = input_images(call);
  const Extents filters = input_extents(call, weights);
  const Extents kernel = kernel_of(node, x, filters);
  const int64_t groups = positive(node, "group");
  if (checked_mul(filters[1], groups) != x.channels || filters[0] % groups != 0)
    throw channel_mismatch(x, filters, groups);
  if (bias >= 0) expect_shape(call, bias, "the bias", {filters[0]});
  const Window window = slide_window(node, kernel, x.spatial);
  return {.x = x,
          .y = make_images(x.batch, filters[0], each_axis(window, &WindowAxis::places),
                           x.channels_last),
          .window = window,
          .kernel_size = element_count(kernel),
          .groups = groups};
}

ConvPlan plan_conv_transpose(const OpCall& call) {
  const Node& node = call.node();
  const Images x = input_images(call);
  const Extents filters = input_extents(call, 1);
  const Extents kernel = kernel_of(node, x, filters);
  const int64_t groups = positive(node, "group");
  if (filters[0] != x.channels || x.channels % groups != 0)
    throw channel_mismatch(x, filters, groups);
  const int64_t channels = checked_mul(filters[1], groups);
  expect_shape(call, 2, "the bias", {channels});
  const Window window = spread_window(node, kernel, x.spatial);
  return {.x = x,
          .y = make_images(x.batch, channels, each_axis(window, &WindowAxis::length)),
          .window = window,
          .kernel_size = element_count(kernel),
          .groups = groups};
}

}  // namespace winnow
