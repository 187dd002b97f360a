// A rewritten node computes a twin of its result, with the channel axis last, and a Transpose gives
// the result itself. Nodes that follow read the twin where they can, so most Transposes die.
#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "core/plans/activation.h"
#include "core/portable.h"
#include "graph/passes/images.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

constexpr int kResidualInput = 3;

// For each axis of an image with its channels first, where it lies in the twin.
Extents twin_axes(int rank) {
  Extents axes(rank);
  std::iota(axes.begin() + 1, axes.end(), 0);
  axes[1] = rank - 1;
  return axes;
}

std::optional<int64_t> twin_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) return std::nullopt;
  return twin_axes(rank)[axis < 0 ? axis + rank : axis];
}

bool is_conv(const Node& node) { return is_any_of(node, {"Conv", "ConvTranspose"}); }

// Nothing if one is out of range.
std::optional<Extents> twin_axes(Extents axes, int rank) {
  for (int64_t& axis : axes) {
    const std::optional<int64_t> moved = twin_axis(axis, rank);
    if (!moved) return std::nullopt;
    axis = *moved;
  }
  return axes;
}

std::optional<float> clip_bound(const Node& node, int input, float absent, const Sweep& sweep) {
  if (input_at(node, input) == kNoValue) return absent;
  const Tensor* bound = sweep.tensor(node.inputs[input]);
  if (bound == nullptr || bound->size() != 1 || bound->type() != DType::kFloat32)
    return std::nullopt;
  return bound->values<float>()[0];
}

std::optional<Activation> activation_of(const Node& node, const Sweep& sweep) {
  using enum Activation::Kind;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (is_op(node, "Relu")) return Activation{kRelu};
  if (is_op(node, "LeakyRelu")) return Activation{kLeakyRelu, node.real("alpha")};
  if (is_op(node, "HardSwish")) return Activation{kHardSwish, 1.0F / 6, 0.5F};
  if (!is_op(node, "Clip")) return std::nullopt;
  const auto low = clip_bound(node, 1, -kInfinity, sweep),
             high = clip_bound(node, 2, kInfinity, sweep);
  if (!low || !high || !(*low <= *high)) return std::nullopt;
  return Activation{kClip, *low, *high};
}

class ChannelsLastPass {
 public:
  explicit ChannelsLastPass(const OptimizeOptions& options) : options_(options) {}

  bool operator()(const Node& node, Sweep& sweep) {
    if (node.inputs.empty() || node.outputs.empty()) return false;
    if (is_conv(node)) return convert_conv(node, sweep);
    const auto image =
        std::ranges::find_if(node.inputs, [&](ValueId input) { return twins_.contains(input); });
    if (image == node.inputs.end()) return false;
    const int rank = twins_.at(*image).rank;
    if (is_op(node, "Transpose")) return merge_transposes(node, rank, sweep);
    if (is_op(node, "Shape")) return measure_twin(node, rank, sweep);
    if (options_.channels_last(node) == ChannelsLast::kReduces && !node.flag("keepdims"))
      return reduce_twin(node, rank, sweep);

    std::optional<Node> twin = fold_into_conv(node, rank, sweep);
    if (!twin) twin = on_twins(node, rank, sweep);
    if (twin) add(std::move(*twin), node, rank, sweep);
    return twin.has_value();
  }

 private:
  struct Twin {
    ValueId value;
    int rank;
  };

  ValueId twin_of(ValueId value, int rank) const {
    const auto found = twins_.find(value);
    return found != twins_.end() && found->second.rank == rank ? found->second.value : kNoValue;
  }

  // The same, or else a new one if a convolution has shown the value to be an image. Otherwise one
  // input with its channels first would spread that layout down a whole chain of residual sums.
  ValueId twin_or_transpose(const Node& reader, ValueId value, int rank, Sweep& sweep) const {
    if (const ValueId twin = twin_of(value, rank); twin != kNoValue) return twin;
    const auto read = convolved_.find(value);
    if (read == convolved_.end() || read->second.rank != rank ||
        !sweep.is_visible(read->second.value))
      return kNoValue;
    return sweep.builder(reader).add("Transpose", sweep.element(value), {value},
                                     {{"perm", channels_last_order(rank)}});
  }

  // Adds `twin`, and the Transposes that turn its results into those of `origin`.
  void add(Node twin, const Node& origin, int rank, Sweep& sweep) {
    twin.outputs = origin.outputs;
    for (ValueId& output : twin.outputs) {
      if (output == kNoValue) continue;
      const ValueId original = output;
      output =
          add_value(sweep.model(),
                    {.name = sweep.model().values[original].name + "/channels_last",
                     .type = {.kind = ValueKind::kTensor, .element = sweep.element(original)}});
      twins_[original] = {output, rank};
    }
    sweep.add(std::move(twin));
    for (const ValueId output : origin.outputs)
      if (output != kNoValue)
        sweep.builder(origin).define(output, "Transpose", {twins_.at(output).value},
                                     {{"perm", twin_axes(rank)}});
  }

  bool convert_conv(const Node& node, Sweep& sweep) {
    const Tensor* weights = sweep.weight(node.inputs[1]);
    if (weights == nullptr || !is_network_float(weights->type()) || weights->rank() < 3)
      return false;
    const int rank = weights->rank();
    Node conv = node;
    conv.domain = kInternalDomain;
    // Models from frameworks that keep channels last transpose around each convolution.
    const Node* transpose = sweep.producer(node.inputs[0], "Transpose");
    if (transpose != nullptr && transpose->integers("perm") == twin_axes(rank)) {
      conv.inputs[0] = transpose->inputs[0];
    } else {
      // Not by a Transpose, so that it is the convolution that refuses a wrong rank.
      set_attribute(conv, {"channels_first_input", int64_t{1}});
    }
    add(std::move(conv), node, rank, sweep);
    convolved_[node.inputs[0]] = twins_.at(node.outputs[0]);
    return true;
  }

  bool merge_transposes(const Node& node, int rank, Sweep& sweep) const {
    const Extents& perm = node.integers("perm");
    const auto is_negative = [](int64_t axis) { return axis < 0; };
    const std::optional<Extents> merged = twin_axes(perm, rank);
    if (!merged || std::ranges::any_of(perm, is_negative) ||
        !std::ranges::is_permutation(*merged, twin_axes(rank)))
      return false;
    const ValueId twin = twin_of(node.inputs[0], rank);
    if (std::ranges::is_sorted(*merged)) {
      sweep.replace(node, node.outputs[0], twin);
    } else {
      Node transpose = node;
      transpose.inputs = {twin};
      set_attribute(transpose, {"perm", *merged});
      sweep.add(std::move(transpose));
    }
    return true;
  }

  bool measure_twin(const Node& node, int rank, Sweep& sweep) const {
    const auto position = [&](const char* name, int64_t absent) {
      const int64_t axis = node.integer(name, absent);
      return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const Extents axes = twin_axes(rank);
    const int64_t start = position("start", 0), end = std::max(start, position("end", rank));
    Builder add = sweep.builder(node);
    const ValueId shape = add.shape_of(twin_of(node.inputs[0], rank));
    add.define(node.outputs[0], "Gather",
               {shape, add.list({axes.begin() + start, axes.begin() + end})});
    return true;
  }

  // Without the channel axis, or without all those that it has passed, the layouts are one.
  bool reduce_twin(Node node, int rank, Sweep& sweep) const {
    node.inputs[0] = twin_of(node.inputs[0], rank);
    if (node.inputs[0] == kNoValue || !renumber_axes(node, 1, std::nullopt, rank, sweep))
      return false;
    const Extents axes = *sweep.integers(node.inputs[1]);
    const auto drops = [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; };
    if (!drops(rank - 1) && !std::ranges::all_of(std::views::iota(1, rank - 1), drops))
      return false;
    sweep.add(std::move(node));
    return true;
  }

  // The convolution that computes `value` for one reader alone, and has no activation yet. One in
  // 16 bits takes nothing in, so that it still rounds after each op.
  const Node* open_conv(ValueId value, int rank, const Sweep& sweep) const {
    const Node* conv = sweep.producer(twin_of(value, rank));
    const bool is_open = conv != nullptr && conv->op == "Conv" && !conv->has("activation") &&
                         sweep.element(value) == DType::kFloat32 && sweep.is_local(value) &&
                         sweep.uses(value) == 1 && sweep.uses(conv->outputs[0]) == 1;
    return is_open ? conv : nullptr;
  }

  std::optional<Node> with_activation(const Node& node, int rank, const Sweep& sweep) const {
    const std::optional<Activation> activation = activation_of(node, sweep);
    const Node* conv = activation ? open_conv(node.inputs[0], rank, sweep) : nullptr;
    if (conv == nullptr) return std::nullopt;
    Node folded = *conv;
    set_attribute(folded, {"activation", static_cast<int64_t>(activation->kind)});
    set_attribute(folded, {"alpha", activation->alpha});
    set_attribute(folded, {"beta", activation->beta});
    return folded;
  }

  std::optional<Node> with_residual(const Node& node, int rank, Sweep& sweep) const {
    if (!is_any_of(node, {"Add", "Sum"}) || node.inputs.size() != 2) return std::nullopt;
    for (const int side : {0, 1}) {
      const Node* conv = open_conv(node.inputs[side], rank, sweep);
      if (conv == nullptr || conv->inputs.size() > kResidualInput) continue;
      const ValueId residual = twin_or_transpose(node, node.inputs[1 - side], rank, sweep);
      if (residual == kNoValue) continue;
      Node folded = *conv;
      folded.inputs.resize(kResidualInput, kNoValue);
      folded.inputs.push_back(residual);
      return folded;
    }
    return std::nullopt;
  }

  // A copy of the convolution, here, that also does what `node` does. The first one dies.
  std::optional<Node> fold_into_conv(const Node& node, int rank, Sweep& sweep) const {
    std::optional<Node> folded = with_activation(node, rank, sweep);
    if (!folded) folded = with_residual(node, rank, sweep);
    if (folded) add_sources(*folded, node);
    return folded;
  }

  // A constant that varies only by channel has a twin that is a view of it.
  static ValueId constant_twin(const Node& node, ValueId value, int rank, Sweep& sweep) {
    const Tensor* constant = sweep.tensor(value);
    if (constant == nullptr || !varies_by_channel(*constant, rank)) return kNoValue;
    if (constant->size() == 1) return value;
    return sweep.builder(node).constant(constant->view({constant->size()}));
  }

  // Of the first `images` inputs.
  std::optional<Node> reading_twins(Node node, std::size_t images, bool broadcasts, int rank,
                                    Sweep& sweep) const {
    for (ValueId& input : std::span(node.inputs).first(images)) {
      if (input == kNoValue) continue;
      const ValueId twin = twin_or_transpose(node, input, rank, sweep);
      input = twin == kNoValue && broadcasts ? constant_twin(node, input, rank, sweep) : twin;
      if (input == kNoValue) return std::nullopt;
    }
    return node;
  }

  // Renumbers the axes in an input. Without it, the op takes the first `absent` ones.
  static bool renumber_axes(Node& node, int input, std::optional<int64_t> absent, int rank,
                            Sweep& sweep) {
    std::optional<Extents> axes = sweep.integers(input_at(node, input));
    if (input_at(node, input) == kNoValue && absent && *absent <= rank) {
      axes.emplace(*absent);
      std::iota(axes->begin(), axes->end(), 0);
    }
    if (axes) axes = twin_axes(*axes, rank);
    if (!axes || axes->empty()) return false;
    node.inputs.resize(std::max<std::size_t>(node.inputs.size(), input + 1), kNoValue);
    node.inputs[input] = sweep.builder(node).list(*axes);
    return true;
  }

  // Slice without axes takes as many as it has starts, and Pad takes all.
  static std::optional<int64_t> implied_axes(const Node& node, int rank, const Sweep& sweep) {
    if (!is_op(node, "Slice")) return rank;
    const Tensor* starts = sweep.tensor(node.inputs[1]);
    return starts != nullptr ? std::optional(starts->size()) : std::nullopt;
  }

  // The same node for twins, if there is one.
  std::optional<Node> on_twins(Node node, int rank, Sweep& sweep) const {
    using enum ChannelsLast;
    const ChannelsLast form = options_.channels_last(node);
    if (form == kJoinsOnAxis || form == kCutsOnAxis) {
      const std::optional<int64_t> axis = twin_axis(node.integer("axis"), rank);
      if (!axis) return std::nullopt;
      set_attribute(node, {"axis", *axis});
    } else if (form == kListsAxes && node.integers("axes").empty()) {
      set_attribute(node, {"axes", twin_axes(rank)});
    } else if (form == kTakesAxes) {
      if (!renumber_axes(node, 3, implied_axes(node, rank, sweep), rank, sweep))
        return std::nullopt;
    } else if (form == kReduces) {
      if (!renumber_axes(node, 1, std::nullopt, rank, sweep)) return std::nullopt;
    } else if (form == kInternalOp && gives_only_inference(node)) {
      node.domain = kInternalDomain;
    } else if (form != kElementwise || node.outputs[0] == kNoValue ||
               !is_network_float(sweep.element(node.outputs[0]))) {
      return std::nullopt;
    }
    const std::size_t images =
        form == kElementwise || form == kJoinsOnAxis ? node.inputs.size() : 1;
    return reading_twins(std::move(node), images, form == kElementwise, rank, sweep);
  }

  const OptimizeOptions& options_;
  std::unordered_map<ValueId, Twin> twins_;
  std::unordered_map<ValueId, Twin> convolved_;  // For a convolution's input, its result.
};

}  // namespace

Sweep::Pass use_channels_last(const OptimizeOptions& options) { return ChannelsLastPass(options); }

}  // namespace winnow
