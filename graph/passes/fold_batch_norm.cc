#include <algorithm>
#include <cmath>

#include "core/dispatch.h"
#include "core/elements.h"
#include "graph/passes/images.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

// Channel c becomes (x - means[c]) * factors[c] + shifts[c].
struct ChannelMap {
  explicit ChannelMap(int64_t channels) : means(channels), factors(channels, 1), shifts(channels) {}

  std::vector<double> means, factors, shifts;
};

struct Filters {
  const Tensor& weights;
  bool transposed;
  int64_t groups;

  int64_t channels() const {
    return transposed ? weights.extents()[1] * groups : weights.extents()[0];
  }

  // The weights lie in runs, each of which goes to one channel of the result.
  int64_t runs() const { return weights.extents()[0] * (transposed ? weights.extents()[1] : 1); }
  int64_t channel_of(int64_t run) const {
    if (!transposed) return run;
    const int64_t per_group = weights.extents()[1];
    return run / (runs() / groups) * per_group + run % per_group;
  }
};

std::optional<Filters> filters_of(const Node& conv, const Sweep& sweep) {
  const Tensor* weights = sweep.tensor(conv.inputs[1]);
  const int64_t groups = conv.integer("group");
  if (weights == nullptr || !is_network_float(weights->type()) || weights->rank() < 3 ||
      weights->size() == 0 || groups < 1 || weights->extents()[0] % groups != 0)
    return std::nullopt;
  return Filters{*weights, conv.op == "ConvTranspose", groups};
}

// Empty unless it is a constant with one number for each channel.
std::vector<double> per_channel(ValueId value, int64_t channels, const Sweep& sweep) {
  const Tensor* tensor = sweep.tensor(value);
  if (tensor == nullptr || !is_floating(tensor->type()) || tensor->extents() != Extents{channels})
    return {};
  return to_doubles(*tensor);
}

std::optional<ChannelMap> map_of_norm(const Node& norm, int64_t channels, const Sweep& sweep) {
  ChannelMap map(channels);
  map.factors = per_channel(norm.inputs[1], channels, sweep);
  map.shifts = per_channel(norm.inputs[2], channels, sweep);
  map.means = per_channel(norm.inputs[3], channels, sweep);
  const std::vector<double> variances = per_channel(norm.inputs[4], channels, sweep);
  if (!gives_only_inference(norm) || map.factors.empty() || map.shifts.empty() ||
      map.means.empty() || variances.empty())
    return std::nullopt;
  for (int64_t at = 0; at < channels; ++at)
    map.factors[at] /= std::sqrt(variances[at] + norm.real("epsilon"));
  return map;
}

// Frozen normalisations are exported as a Mul and an Add, and some biases as an Add.
std::optional<ChannelMap> map_of_arithmetic(const Node& node, ValueId operand,
                                            const Filters& filters, const Sweep& sweep) {
  const Tensor* constant = sweep.tensor(operand);
  const int rank = filters.weights.rank();
  if (constant == nullptr || constant->type() != filters.weights.type() ||
      !varies_by_channel(*constant, rank) ||
      (constant->size() != 1 && constant->size() != filters.channels()))
    return std::nullopt;
  ChannelMap map(filters.channels());
  std::vector<double> values = to_doubles(*constant);
  values.resize(filters.channels(), double{values.front()});
  (is_op(node, "Mul") ? map.factors : map.shifts) = std::move(values);
  return map;
}

// Nothing if rounding to the type would lose more than the last bit of a run's largest number: it
// may overflow, and float16 soon has no normal numbers left.
template <typename Number>
std::optional<Tensor> rounded(DType type, const Extents& extents, int64_t runs, Number number) {
  Tensor result(type, extents);
  const int64_t length = result.size() / runs;
  const double least = type == DType::kFloat16 ? 0x1p-14 : 0;
  bool fits = true;
  dispatch(Types<float, Half, BFloat16>{}, type, [&]<typename T>() {
    T* to = result.mutable_values<T>().data();
    for (int64_t run = 0; run < runs; ++run) {
      double largest = 0;
      for (int64_t at = run * length; at < (run + 1) * length; ++at) {
        const double exact = number(run, at);
        to[at] = T(static_cast<float>(exact));
        fits &= std::isfinite(static_cast<float>(to[at]));
        largest = std::max(largest, std::abs(exact));
      }
      fits &= largest == 0 || largest >= least;
    }
  });
  return fits ? std::optional(result) : std::nullopt;
}

bool fold(const ChannelMap& map, const Filters& filters, Node& conv, Sweep& sweep) {
  const int64_t channels = filters.channels();
  const DType type = filters.weights.type();
  const std::vector<double> old_bias = input_at(conv, 2) == kNoValue
                                           ? std::vector<double>(channels)
                                           : per_channel(conv.inputs[2], channels, sweep);
  if (old_bias.empty()) return false;
  const auto bias = rounded(type, {channels}, 1, [&](int64_t, int64_t at) {
    return (old_bias[at] - map.means[at]) * map.factors[at] + map.shifts[at];
  });
  if (!bias) return false;

  Builder add = sweep.builder(conv);
  if (std::ranges::count(map.factors, 1.0) < channels) {
    std::vector<double> factors(filters.runs());
    for (int64_t run = 0; run < filters.runs(); ++run)
      factors[run] = map.factors[filters.channel_of(run)];
    const std::vector<double> old = to_doubles(filters.weights);
    const auto weights = rounded(type, filters.weights.extents(), filters.runs(),
                                 [&](int64_t run, int64_t at) { return old[at] * factors[run]; });
    if (!weights) return false;
    sweep.set_input(conv, 1, add.constant(*weights));
  }
  sweep.set_input(conv, 2, add.constant(*bias));
  return true;
}

}  // namespace

bool fold_batch_norm(Node& node, Sweep& sweep) {
  const bool is_norm = is_op(node, "BatchNormalization");
  if (!is_norm && !is_any_of(node, {"Add", "Mul"})) return false;
  for (int side = 0; side < (is_norm ? 1 : 2); ++side) {
    const ValueId x = node.inputs[side];
    Node* conv = sweep.producer(x);
    if (conv == nullptr || !is_any_of(*conv, {"Conv", "ConvTranspose"}) || sweep.uses(x) != 1 ||
        !sweep.is_local(x))
      continue;
    const std::optional<Filters> filters = filters_of(*conv, sweep);
    if (!filters) continue;
    const std::optional<ChannelMap> map =
        is_norm ? map_of_norm(node, filters->channels(), sweep)
                : map_of_arithmetic(node, node.inputs[1 - side], *filters, sweep);
    if (!map || !fold(*map, *filters, *conv, sweep)) continue;

    // The convolution now gives what this node did, so a second one can follow.
    Node folded = *conv;
    folded.outputs = {node.outputs[0]};
    add_sources(folded, node);
    node = std::move(folded);
    break;
  }
  return false;
}

}  // namespace winnow
