// Ops that are defined on a batch of images, sequences or samples.
#include <algorithm>

#include "backend/ops/rows/row_call.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"

namespace winnow::rows {
namespace {

// Only the first axis may have rows.
Axes items(RowCall& call, int input) {
  Axes x = call.axes(input);
  if (x.size() < 2) throw invalid("it takes the whole of its input as one item");
  expect_no_rows(std::span(x).subspan(1));
  return x;
}

Axes with_item_extents(const Axis& batch, const Extents& extents) {
  Axes axes = {batch};
  for (std::size_t i = 1; i < extents.size(); ++i) axes.push_back({extents[i]});
  return axes;
}

// The other outputs are statistics of the batch, or positions in it.
void expect_one_output(const RowCall& call) {
  for (int i = 1; i < call.output_count(); ++i)
    if (call.wants_output(i)) throw invalid("its output {} follows from the whole batch", i);
}

// The internal ops give images with their channels last.
std::size_t channel_axis(const RowCall& call, const Axes& image) {
  return call.node().domain == kInternalDomain ? image.size() - 1 : 1;
}

Axes output_images(RowCall& call, const std::optional<Axis>& channels) {
  expect_one_output(call);
  Axes y = items(call, 0);
  if (const auto extents = call.extents_for_one_row())
    return with_item_extents(y[0], extents->at(0));
  for (Axis& axis : std::span(y).subspan(1)) axis = {call.some_length()};
  if (channels) y[channel_axis(call, y)] = *channels;
  return y;
}

}  // namespace

void image(RowCall& call) { call.set_output(0, output_images(call, std::nullopt)); }

void conv(RowCall& call) {
  constexpr int kResidual = 3;
  const Axes weights = call.axes(1);
  expect_no_rows(weights);
  const Axes y = output_images(call, weights.at(0));
  call.set_output(0, call.has_input(kResidual) ? call.broadcast(y, call.axes(kResidual)) : y);
}

void pool(RowCall& call) {
  const Axes x = items(call, 0);
  call.set_output(0, output_images(call, x[channel_axis(call, x)]));
}

void global_pool(RowCall& call) {
  Axes x = items(call, 0);
  for (std::size_t i = 1; i < x.size(); ++i)
    if (i != channel_axis(call, x)) x[i] = {};
  call.set_output(0, x);
}

void image_norm(RowCall& call) {
  expect_one_output(call);
  if (call.node().flag("training_mode")) throw invalid("it takes the statistics of the batch");
  call.set_output(0, items(call, 0));
}

void resize(RowCall& call) {
  constexpr int kScales = 2, kSizes = 3;
  const Node& node = call.node();
  Axes x = call.axes(0);
  Extents axes = node.integers("axes");
  if (axes.empty())
    while (axes.size() < x.size()) axes.push_back(std::ssize(axes));
  const Lengths sizes = call.has_input(kSizes) ? call.sizes(kSizes) : Lengths{};
  const Tensor* given_scales = call.constant(kScales);
  const std::vector<double> scales =
      given_scales ? to_doubles(*given_scales) : std::vector<double>{};
  const bool is_plain = node.text("keep_aspect_ratio_policy", "stretch") == "stretch" &&
                        node.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  const auto known = call.extents_for_one_row();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int at = normalize_axis(axes[i], std::ssize(x));
    const bool stays =
        sizes.empty() ? i < scales.size() && scales[i] == 1 : sizes.at(i) == x[at].length;
    if (is_plain && stays) continue;
    expect_no_rows(Axes{x[at], {sizes.empty() ? 1 : sizes.at(i)}});
    x[at] = known                        ? Axis{known->at(0).at(at)}
            : is_plain && !sizes.empty() ? call.axis_of_length(sizes[i])
                                         : Axis{call.some_length()};
  }
  call.set_output(0, x);
}

void grid_sample(RowCall& call) {
  const Axes x = items(call, 0), grid = items(call, 1);
  Axes y(grid.begin(), grid.end() - 1);
  y[0] = paired(x[0], grid[0]);
  const std::size_t channels = channel_axis(call, x);
  y.insert(y.begin() + std::min(channels, y.size()), x[channels]);
  call.set_output(0, y);
}

void recurrent(RowCall& call) {
  constexpr int kHiddenWeights = 2, kLengths = 4, kInitialHidden = 5, kInitialCell = 6;
  const bool batch_first = call.node().flag("layout");
  const int batch_axis = batch_first ? 0 : 1;
  const Axes x = call.axes(0), weights = call.axes(kHiddenWeights);
  const Axis &steps = x.at(1 - batch_axis), &directions = weights.at(0), &width = weights.at(2);
  expect_no_rows(Axes{steps, x.at(2), merged(weights)});

  Axis batch = x[batch_axis];
  if (call.has_input(kLengths)) batch = paired(batch, merged(call.axes(kLengths)));
  for (const int state : {kInitialHidden, kInitialCell}) {
    if (!call.has_input(state)) continue;
    const Axes initial = call.axes(state);
    expect_no_rows(Axes{initial.at(1 - batch_axis), initial.at(2)});
    batch = paired(batch, initial[batch_axis]);
  }
  call.set_output(0, batch_first ? Axes{batch, steps, directions, width}
                                 : Axes{steps, directions, batch, width});
  for (const int state : {1, 2})
    call.set_output(state,
                    batch_first ? Axes{batch, directions, width} : Axes{directions, batch, width});
}

void samples(RowCall& call) {
  Axis batch = items(call, 0)[0];
  for (int i = 0; i < call.input_count(); ++i) {
    const Axes x = items(call, i);
    if (x.size() != 2) throw invalid("its input {} is not [samples, features]", i);
    batch = paired(batch, x[0]);
  }
  const auto extents = call.extents_for_one_row();
  if (!extents) throw invalid("the number of features is not known");
  for (int i = 0; i < call.output_count(); ++i)
    call.set_output(i, with_item_extents(batch, extents->at(i)));
}

void categories(RowCall& call) {
  Axes y = call.axes(0);
  const Node& node = call.node();
  y.push_back({std::ssize(node.integers("cats_int64s")) + std::ssize(node.texts("cats_strings"))});
  call.set_output(0, y);
}

void array_features(RowCall& call) {
  Axes y = call.axes(0);
  if (y.size() == 1) y.insert(y.begin(), Axis{});
  expect_no_rows(y.at(y.size() - 1));
  y.back() = merged(call.axes(1));
  call.set_output(0, y);
}

}  // namespace winnow::rows
