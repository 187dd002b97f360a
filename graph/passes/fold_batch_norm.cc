#include <algorithm>
#include <cmath>

#include "graph/passes/passes.h"

namespace winnow {
namespace {

// Empty unless it is a constant with one float for each channel.
std::span<const float> per_channel(ValueId value, int64_t channels, const Sweep& sweep) {
  const Tensor* tensor = sweep.tensor(value);
  if (tensor == nullptr || tensor->type() != DType::kFloat32 ||
      tensor->extents() != Extents{channels})
    return {};
  return tensor->values<float>();
}

bool is_inference(const Node& norm) {
  const auto is_absent = [](ValueId output) { return output == kNoValue; };
  return !norm.flag("training_mode") && norm.integer("spatial", 1) == 1 &&
         std::all_of(norm.outputs.begin() + 1, norm.outputs.end(), is_absent);
}

Tensor scale_channels(const Tensor& weights, const std::vector<double>& factors) {
  Tensor scaled(DType::kFloat32, weights.extents());
  const std::span<const float> from = weights.values<float>();
  const std::span<float> to = scaled.mutable_values<float>();
  const std::size_t per_channel = from.size() / factors.size();
  for (std::size_t channel = 0; channel < factors.size(); ++channel)
    for (std::size_t at = channel * per_channel; at < (channel + 1) * per_channel; ++at)
      to[at] = static_cast<float>(from[at] * factors[channel]);
  return scaled;
}

}  // namespace

// Only in float: scaled weights could leave the range of a 16-bit type.
bool fold_batch_norm(Node& node, Sweep& sweep) {
  if (!is_op(node, "BatchNormalization") || !is_inference(node)) return false;
  const ValueId x = node.inputs[0];
  Node* conv = sweep.producer(x, "Conv");
  if (conv == nullptr || sweep.uses(x) != 1 || !sweep.is_local(x)) return false;
  const Tensor* weights = sweep.tensor(conv->inputs[1]);
  if (weights == nullptr || weights->type() != DType::kFloat32 || weights->rank() == 0)
    return false;

  const int64_t channels = weights->extents()[0];
  const auto scale = per_channel(node.inputs[1], channels, sweep);
  const auto shift = per_channel(node.inputs[2], channels, sweep);
  const auto mean = per_channel(node.inputs[3], channels, sweep);
  const auto variance = per_channel(node.inputs[4], channels, sweep);
  const auto bias = per_channel(input_at(*conv, 2), channels, sweep);
  if (scale.empty() || shift.empty() || mean.empty() || variance.empty() ||
      (bias.empty() && input_at(*conv, 2) != kNoValue))
    return false;

  std::vector<double> factors(channels);
  std::vector<float> new_bias(channels);
  for (int64_t at = 0; at < channels; ++at) {
    factors[at] = scale[at] / std::sqrt(double{variance[at]} + node.real("epsilon"));
    if (!std::isfinite(factors[at])) return false;
    new_bias[at] =
        static_cast<float>(((bias.empty() ? 0.0 : bias[at]) - mean[at]) * factors[at] + shift[at]);
  }
  Builder add = sweep.builder(*conv);
  sweep.set_input(*conv, 1, add.constant(scale_channels(*weights, factors)));
  sweep.set_input(*conv, 2, add.constant(Tensor::of({channels}, new_bias)));

  // The Conv now gives what the normalisation did, so a second one can follow.
  Node folded = *conv;
  folded.outputs = {node.outputs[0]};
  add_sources(folded, node);
  node = std::move(folded);
  return false;
}

}  // namespace winnow
