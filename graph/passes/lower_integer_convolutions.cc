// The layers of a convolutional network on bytes, as ops that have fast kernels on both devices.
#include <algorithm>

#include "graph/load/vendor/quantized_terms.h"
#include "graph/passes/images.h"
#include "graph/passes/quantized.h"

namespace winnow {
namespace {

using namespace vendor;

// No sum of this many products of centred bytes is rounded in a float.
constexpr int64_t kMostFloatTerms = 1 << 8;

// Each position along an axis of the window takes a node.
constexpr int64_t kLongestWindow = 64;

enum Input : uint8_t { kX, kXScale, kXZero, kW, kWScale, kWZero, kYScale, kYZero, kBias };

class IntegerConv {
 public:
  IntegerConv(const Node& node, const Sweep& sweep) : node_(node), inputs_(node.inputs) {
    if (node.op == "ConvInteger")
      inputs_ = {inputs_[0], kNoValue, input_at(node, 2), inputs_[1], kNoValue, input_at(node, 3)};
    inputs_.resize(kBias + 1, kNoValue);
    if (const Tensor* w = sweep.tensor(inputs_[kW]); w != nullptr && w->size() > 0)
      filters_ = w->extents();
  }

  // The op's own kernel runs the rest, or says what is wrong with them.
  bool can_lower(const Sweep& sweep) const {
    if (rank() < 1 || !has_usual_window()) return false;
    if (terms() > (groups() == 1 ? kMostExactTerms : kMostFloatTerms)) return false;
    const auto fits = [&](Input input, int64_t length) {
      return inputs_[input] == kNoValue || has_length(inputs_[input], length, sweep);
    };
    const auto fits_filters = [&](Input input) {
      return fits(input, 1) || fits(input, filters_[0]);
    };
    return fits(kXScale, 1) && fits(kXZero, 1) && fits_filters(kWScale) && fits_filters(kWZero) &&
           fits(kYScale, 1) && fits(kYZero, 1) && fits(kBias, filters_[0]);
  }

  Term lower(Expansion& add) const {
    if (groups() != 1) return finished(add, sums_in_float(add), rank());
    const Extents there = channels_last_order(static_cast<int>(filters_.size()));
    Extents back(there.size());
    for (int64_t i = 0; i < std::ssize(there); ++i) back[there[i]] = i;
    const Term x = patches(add, padded(add, input(add, kX).transpose(there)));
    const Term w = input(add, kW).transpose(there).reshape({filters_[0], terms()});
    const Term sums =
        integer_product(add, x, w.transpose({1, 0}), input(add, kXZero), input(add, kWZero));
    return finished(add, sums, 0).transpose(back);
  }

 private:
  int64_t rank() const { return std::ssize(filters_) - 2; }
  int64_t groups() const { return node_.integer("group", 1); }
  int64_t terms() const { return element_count(filters_) / filters_[0]; }
  std::string_view auto_pad() const { return node_.text("auto_pad", "NOTSET"); }
  bool pads_to_same() const { return auto_pad() == "SAME_UPPER" || auto_pad() == "SAME_LOWER"; }

  int64_t listed(std::string_view attribute, int64_t at, int64_t usual) const {
    const Extents& values = node_.integers(attribute);
    return values.empty() ? usual : values[at];
  }

  bool has_usual_window() const {
    const auto is_list = [&](std::string_view attribute, int64_t count, int64_t least) {
      const Extents& values = node_.integers(attribute);
      const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
      return (values.empty() || std::ssize(values) == count) && std::ranges::all_of(values, fits);
    };
    const Extents kernel(filters_.begin() + 2, filters_.end());
    const Extents& declared = node_.integers("kernel_shape");
    return (declared.empty() || declared == kernel) && std::ranges::max(kernel) <= kLongestWindow &&
           is_list("strides", rank(), 1) && is_list("dilations", rank(), 1) &&
           is_list("pads", 2 * rank(), 0) &&
           (auto_pad() == "NOTSET" || auto_pad() == "VALID" || pads_to_same());
  }

  Term input(Expansion& add, Input which) const { return add.term(inputs_[which]); }

  // A list, shaped to run along the axis that has `inner_axes` after it.
  static Term along(const Term& list, int64_t inner_axes) {
    Terms lengths(inner_axes + 1, 1);
    lengths[0] = -1;
    return list.reshape(lengths);
  }

  // For groups, which are mostly too narrow for a matrix product.
  Term sums_in_float(Expansion& add) const {
    const auto centred = [&](Input codes, Input zero, int64_t inner_axes) {
      const Term x = input(add, codes).to(DType::kFloat32), by = input(add, zero);
      return by ? x - along(by.to(DType::kFloat32), inner_axes) : x;
    };
    const Term x = centred(kX, kXZero, 0), w = centred(kW, kWZero, rank() + 1);
    return x.op("Conv", {w}, add.attributes({"auto_pad", "dilations", "group", "pads", "strides"}))
        .to(DType::kInt32);
  }

  // Pads with the zero point. From here on, channels are last.
  Term padded(Expansion& add, const Term& x) const {
    const bool has_pads = std::ranges::any_of(node_.integers("pads"), std::identity());
    if (!pads_to_same() && !(auto_pad() == "NOTSET" && has_pads)) return x;
    Terms pads(2 * (rank() + 2), 0);
    for (int64_t i = 0; i < rank(); ++i) {
      Term &begin = pads[i + 1], &end = pads[rank() + i + 3];
      if (!pads_to_same()) {
        begin = listed("pads", i, 0);
        end = listed("pads", rank() + i, 0);
        continue;
      }
      const int64_t span = (filters_[i + 2] - 1) * listed("dilations", i, 1) + 1;
      const Term rest = (x.length(i + 1) - 1).op("Mod", {listed("strides", i, 1)}) + 1;
      const Term total = (span - rest).op("Max", {0});
      begin = (auto_pad() == "SAME_UPPER" ? total : total + 1) / 2;
      end = total - begin;
    }
    const Term zero = input(add, kXZero);
    return x.op("Pad", {add.join(pads), zero ? zero.reshape({}) : Term(0)});
  }

  // Joins the channels of each window's positions, one axis at a time.
  Term patches(Expansion& add, Term x) const {
    for (int64_t i = rank() - 1; i >= 0; --i) {
      const int64_t length = filters_[i + 2], stride = listed("strides", i, 1);
      if (length == 1 && stride == 1) continue;
      Terms shifted;
      for (int64_t at = 0, dilation = listed("dilations", i, 1); at < length; ++at) {
        const int64_t end = at == length - 1 ? kToTheEnd : (at + 1 - length) * dilation;
        shifted.push_back(x.slice(i + 1, at * dilation, end, stride));
      }
      x = add.cat(shifted, -1);
    }
    return x;
  }

  Term finished(Expansion& add, Term sums, int64_t inner_axes) const {
    if (node_.op == "ConvInteger") return sums;
    if (const Term bias = input(add, kBias)) sums = sums + along(bias, inner_axes);
    const Term scale = input(add, kXScale) * input(add, kWScale) / input(add, kYScale);
    return requantized(add, sums, along(scale, inner_axes), input(add, kYZero));
  }

  const Node& node_;
  std::vector<ValueId> inputs_;  // In QLinearConv's order.
  Extents filters_;
};

}  // namespace

bool lower_integer_convolutions(Node& node, Sweep& sweep) {
  if (!is_any_of(node, {"ConvInteger", "QLinearConv"})) return false;
  const IntegerConv conv(node, sweep);
  return conv.can_lower(sweep) &&
         expand_in_place(node, sweep, [&](Expansion& add) { return conv.lower(add); });
}

bool pool_bytes_as_floats(Node& node, Sweep& sweep) {
  if (!is_op(node, "MaxPool") || !gives_only_inference(node)) return false;
  const DType type = sweep.element(node.inputs[0]);
  if (type != DType::kInt8 && type != DType::kUint8) return false;
  return expand_in_place(node, sweep, [&](Expansion& add) {
    return add.input(0).to(DType::kFloat32).op("MaxPool", {}, node.attributes).to(type);
  });
}

}  // namespace winnow
