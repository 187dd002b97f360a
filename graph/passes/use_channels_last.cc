// A rewritten node computes a twin of its result, with the channel axis last, and a Transpose gives
// the result itself. Nodes that follow read the twin where they can, so most Transposes die.
#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "core/plans/activation.h"
#include "core/portable.h"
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

// The internal ops have no training mode, and give no indices.
bool fits_internal_op(const Node& node) {
  const auto is_absent = [](ValueId output) { return output == kNoValue; };
  return !node.flag("training_mode") && node.integer("spatial", 1) == 1 &&
         std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_absent);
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
    if (is_op(node, "Conv")) return convert_conv(node, sweep);
    const auto image =
        std::ranges::find_if(node.inputs, [&](ValueId input) { return twins_.contains(input); });
    if (image == node.inputs.end()) return false;
    const int rank = twins_.at(*image).rank;
    if (is_op(node, "Transpose")) return cancel_transpose(node, rank, sweep);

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

  // Adds `twin`, and the Transposes that turn its results into those of `origin`.
  void add(Node twin, const Node& origin, int rank, Sweep& sweep) {
    twin.outputs = origin.outputs;
    for (ValueId& output : twin.outputs) {
      if (output == kNoValue) continue;
      const ValueId original = output;
      output = add_value(sweep.model(),
                         {.name = sweep.model().values[original].name + "/channels_last",
                          .type = {.kind = ValueKind::kTensor, .element = DType::kFloat32}});
      twins_[original] = {output, rank};
    }
    sweep.add(std::move(twin));
    for (const ValueId output : origin.outputs)
      if (output != kNoValue)
        sweep.builder(origin).define(output, "Transpose", {twins_.at(output).value},
                                     {{"perm", twin_axes(rank)}});
  }

  bool convert_conv(const Node& node, Sweep& sweep) {
    const Tensor* weights = sweep.tensor(node.inputs[1]);
    if (weights == nullptr || weights->type() != DType::kFloat32 || weights->rank() < 3)
      return false;
    const int rank = weights->rank();
    Node conv = node;
    conv.domain = kInternalDomain;
    // Models from frameworks that keep channels last transpose around each convolution.
    const Node* transpose = sweep.producer(node.inputs[0], "Transpose");
    if (transpose != nullptr && transpose->integers("perm") == twin_axes(rank)) {
      conv.inputs[0] = transpose->inputs[0];
    } else {
      // Not by a Transpose, which would go to the GPU and back.
      set_attribute(conv, {"channels_first_input", int64_t{1}});
    }
    add(std::move(conv), node, rank, sweep);
    return true;
  }

  bool cancel_transpose(const Node& node, int rank, Sweep& sweep) const {
    const Extents& perm = node.integers("perm");
    if (std::ssize(perm) != rank) return false;
    for (int axis = 0; axis < rank; ++axis)
      if (twin_axis(perm[axis], rank) != axis) return false;
    sweep.replace(node, node.outputs[0], twin_of(node.inputs[0], rank));
    return true;
  }

  // The convolution that computes `value` for one reader alone, and has no activation yet.
  const Node* open_conv(ValueId value, int rank, const Sweep& sweep) const {
    const Node* conv = sweep.producer(twin_of(value, rank));
    const bool is_open = conv != nullptr && conv->op == "Conv" && !conv->has("activation") &&
                         sweep.is_local(value) && sweep.uses(value) == 1 &&
                         sweep.uses(conv->outputs[0]) == 1;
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

  std::optional<Node> with_residual(const Node& node, int rank, const Sweep& sweep) const {
    if (!is_any_of(node, {"Add", "Sum"}) || node.inputs.size() != 2) return std::nullopt;
    for (const int side : {0, 1}) {
      const Node* conv = open_conv(node.inputs[side], rank, sweep);
      const ValueId residual = twin_of(node.inputs[1 - side], rank);
      if (conv == nullptr || residual == kNoValue || conv->inputs.size() > kResidualInput) continue;
      Node folded = *conv;
      folded.inputs.resize(kResidualInput, kNoValue);
      folded.inputs.push_back(residual);
      return folded;
    }
    return std::nullopt;
  }

  // A copy of the convolution, here, that also does what `node` does. The first one dies.
  std::optional<Node> fold_into_conv(const Node& node, int rank, const Sweep& sweep) const {
    std::optional<Node> folded = with_activation(node, rank, sweep);
    if (!folded) folded = with_residual(node, rank, sweep);
    if (folded) add_sources(*folded, node);
    return folded;
  }

  // A constant that varies only by channel has a twin that is a view of it.
  static ValueId constant_twin(const Node& node, ValueId value, int rank, Sweep& sweep) {
    const Tensor* constant = sweep.tensor(value);
    if (constant == nullptr || constant->rank() > rank) return kNoValue;
    if (constant->size() == 1) return value;
    const int channel_axis = constant->rank() + 1 - rank;
    if (channel_axis < 0 || constant->extents()[channel_axis] != constant->size()) return kNoValue;
    return sweep.builder(node).constant(constant->view({constant->size()}));
  }

  // Of the first `images` inputs.
  std::optional<Node> reading_twins(Node node, std::size_t images, bool broadcasts, int rank,
                                    Sweep& sweep) const {
    for (ValueId& input : std::span(node.inputs).first(images)) {
      if (input == kNoValue) continue;
      const ValueId twin = twin_of(input, rank);
      input = twin == kNoValue && broadcasts ? constant_twin(node, input, rank, sweep) : twin;
      if (input == kNoValue) return std::nullopt;
    }
    return node;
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
    } else if (form == kInternalOp && fits_internal_op(node)) {
      node.domain = kInternalDomain;
    } else if (form != kElementwise || node.outputs[0] == kNoValue ||
               sweep.element(node.outputs[0]) != DType::kFloat32) {
      return std::nullopt;
    }
    const std::size_t images =
        form == kElementwise || form == kJoinsOnAxis ? node.inputs.size() : 1;
    return reading_twins(std::move(node), images, form == kElementwise, rank, sweep);
  }

  const OptimizeOptions& options_;
  std::unordered_map<ValueId, Twin> twins_;
};

}  // namespace

Sweep::Pass use_channels_last(const OptimizeOptions& options) { return ChannelsLastPass(options); }

}  // namespace winnow
