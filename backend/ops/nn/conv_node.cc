#include "backend/ops/nn/conv_node.h"

#include <algorithm>

#include "backend/ops/nn/window.h"

namespace winnow {
namespace {

// The call with the shapes that the shape rules expect.
class PlainShapes final : public OpCall {
 public:
  explicit PlainShapes(const OpCall& call) : call_(call) {}

  const Node& node() const override { return call_.node(); }
  DType type(int input) const override { return call_.type(input); }
  const Tensor& host(int input) const override { return call_.host(input); }
  Shape dims(int input) const override { return call_.dims(input); }

  Shape shape(int input) const override {
    Shape shape = call_.shape(input);
    if (input == kConvImages && !shape.empty()) shape[0] = shape[0].capacity();
    if (input == kConvWeights && node().flag("channels_last_weights"))
      return to_channels_first(shape).extents;
    return shape;
  }

 private:
  const OpCall& call_;
};

StridedView rotated(const Shape& shape, int new_second_axis) {
  StridedView view = dense_view(shape);
  for (Shape* axes : {&view.extents, &view.strides})
    std::rotate(axes->begin() + 1, axes->begin() + new_second_axis, axes->end());
  return view;
}

}  // namespace

ConvPlan plan_conv_node(const OpCall& call) try {
  const Node& node = call.node();
  const PlainShapes plain(call);
  ConvPlan plan = is_transposed_conv(node) ? plan_conv_transpose(plain)
                                           : plan_conv(plain, kConvWeights, kConvBias);
  plan.y.channels_last = node.domain == kInternalDomain;
  plan.activation = {static_cast<Activation::Kind>(node.integer("activation", 0)),
                     node.real("alpha", 0), node.real("beta", 0)};
  return plan;
} catch (const InvalidArgument&) {
  // The message must give the actual batch.
  if (!is_known(call.shape(kConvImages))) throw SizeOnDevice{};
  throw;
}

StridedView to_channels_last(const Shape& shape) { return rotated(shape, 2); }

StridedView to_channels_first(const Shape& shape) {
  return rotated(shape, static_cast<int>(shape.size()) - 1);
}

}  // namespace winnow
